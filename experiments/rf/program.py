"""A problem as a nonlinear program: its variables, its cost and its constraints.

The variables are the samples' real and imaginary parts, scaled so that their norm is the pulse's
root mean square turn in radians. The limits are in angles too, so one penalty suits every problem.
A peak or a duration that is the aim is one more variable, the last.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs import bloch
from jaxrl.envs.pulse.limit import SEARCH_DENSITY, Limit
from jaxrl.envs.pulse.problem import LONGEST, Problem, measure_shortened
from jaxrl.experiments.rf.verdict import Verdict

TIE_BREAK = 0.01  # the energy's weight beside another aim
PEAK_COST = 0.02  # limits resist a lower peak far more than a lower energy, and must not give way
DURATION_COST = 10.0  # of the whole duration: about that of a usual pulse's energy
DURATION_UNIT = 10.0  # the variable is this many times the log of its share


def variables(problem: Problem, pulses: np.ndarray) -> np.ndarray:
    """Returns the variables of `[pulses, samples]`, which last the problem's whole duration."""
    x = np.c_[pulses.real, pulses.imag] * _unit(problem)
    if problem.minimize == "peak":  # as the norm of a pulse that is at its peak throughout
        x = np.c_[x, np.abs(pulses).max(1) * bloch.GAMMA * problem.duration_s]
    if problem.minimize == "duration":
        x = np.c_[x, np.zeros(len(x))]
    return x.astype(np.float32)


def pulse(problem: Problem, x: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the samples in µT, and the duration."""
    real, imaginary = _parts(problem, x.astype(float))
    duration_s = problem.duration_s
    if problem.minimize == "duration":
        duration_s = min(float(f"{duration_s * float(_share(problem, x)):.6g}"), duration_s)
    return (real + 1j * imaginary) / _unit(problem) * (problem.duration_s / duration_s), duration_s


def lasting(problem: Problem, x: np.ndarray, duration_s: float) -> np.ndarray:
    """Returns variables `[pulses, ...]` with that duration, or the longest that is allowed."""
    last = DURATION_UNIT * min(math.log(duration_s / problem.duration_s), 0)
    return np.c_[x[:, :-1], np.full(len(x), last)].astype(np.float32)


def cost(problem: Problem, x: Array) -> Array:
    if problem.minimize == "energy":
        return x @ x / 2
    peak = problem.minimize == "peak"
    aim = PEAK_COST * x[-1] ** 2 / 2 if peak else DURATION_COST * _share(problem, x)
    return aim + TIE_BREAK * x[:-1] @ x[:-1] / 2


def constraints(problem: Problem, x: Array, margins: Array) -> list[Array]:
    """Returns what must not be above 0. Points that share a ripple share its weight."""
    (real, imaginary), share, unit = _parts(problem, x), _share(problem, x), _unit(problem)
    b1_uT = (real + 1j * imaginary) / unit
    if problem.minimize == "duration":
        measured = measure_shortened(problem, b1_uT, share)
    else:
        measured = problem.measure(b1_uT)
    found = []
    for limit, values, margin in zip(problem.limits, measured, margins[:-1], strict=True):
        scales = len(limit.grid(problem.duration_s, False).b1_scales)
        sharing = min(SEARCH_DENSITY * scales, len(values))
        found.append((_excess(limit, values) + margin) / math.sqrt(sharing))
    sizes = jnp.sqrt(real**2 + imaginary**2 + 1e-12)
    found.append(sizes - problem.peak_uT * unit * share)
    if problem.minimize == "peak":
        found.append(sizes - x[-1] / math.sqrt(problem.samples))
    if problem.minimize == "duration":
        found.append(x[-1:] / DURATION_UNIT)
    if problem.max_step_uT is not None:
        steps = jnp.sqrt(jnp.diff(real) ** 2 + jnp.diff(imaginary) ** 2 + 1e-16)
        found.append(steps - problem.max_step_uT * unit * share + margins[-1])
    return found


def excesses(problem: Problem, verdict: Verdict) -> np.ndarray:
    """Returns how far a pulse is past each limit and the largest step, in the margins' units."""
    pairs = zip(problem.limits, verdict.figures, strict=True)
    step = (verdict.step_uT - (problem.max_step_uT or math.inf)) * _unit(verdict.problem)
    return np.array([*(_excess(limit, value) for limit, value in pairs), step])


def _excess(limit: Limit, values: Any) -> Any:
    """Returns the excess as an angle. Near ±1 a quantity changes with that angle's square."""
    sign, bound = limit.sign, limit.bound
    if limit.phase:
        return math.radians(1) * limit.excess(values)
    if limit.quantity == "refocusing":  # as Mz
        sign, values, bound = -sign, 1 - 2 * values, 1 - 2 * bound
    if not (pole := round(bound)):
        return sign * (values - bound)
    angle, edge = (jnp.sqrt(2 * jnp.maximum(1 - pole * v, 1e-7)) for v in (values, bound))
    return sign * pole * (edge - angle)


def _parts(problem: Problem, x: Any) -> Any:
    parts = x[: 2 * problem.samples].reshape(2, -1)
    if problem.zero_ends:
        parts = parts * np.pad(np.ones(problem.samples - 2, np.float32), 1)
    return parts[0], parts[1]


def _share(problem: Problem, x: Any) -> Any:
    """Returns the share of the problem's duration that the pulse lasts."""
    if problem.minimize != "duration":
        return 1.0
    return jnp.exp(jnp.clip(x[-1] / DURATION_UNIT, -10, math.log(LONGEST)))


def _unit(problem: Problem) -> float:
    return bloch.GAMMA * problem.duration_s / math.sqrt(problem.samples)
