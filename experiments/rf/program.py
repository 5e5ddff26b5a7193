"""A problem as a nonlinear program: its variables, its cost and its constraints.

The variables are the samples' real and imaginary parts, scaled so that their norm is the pulse's
root mean square turn in radians. The limits are in angles too, so one penalty suits every problem.
Any gradient's samples follow them. A peak or a duration that is the aim is one more, the last.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs import bloch
from jaxrl.envs.pulse.limit import SEARCH_DENSITY, Limit
from jaxrl.envs.pulse.problem import (
    LARGEST_AREA,
    LONGEST,
    Problem,
    measure_shortened,
    measure_varying,
)
from jaxrl.experiments.rf.verdict import Verdict
from jaxrl.experiments.rf.waveform import Shaped, Waveform

TIE_BREAK = 0.01  # the energy's weight beside another aim
PEAK_COST = 0.02  # limits resist a lower peak far more than a lower energy, and must not give way
DURATION_COST = 10.0  # of the whole duration: about that of a usual pulse's energy
DURATION_UNIT = 10.0  # the variable is this many times the log of its share
GRADIENT_NORM = 4.0  # of the variables of the nominal gradient
GRADIENT_WEIGHT = 0.25  # rad: what it counts to be past a gradient's limit by the nominal one


def variables(problem: Problem, starts: Sequence[Waveform]) -> np.ndarray:
    """Returns the variables of pulses that have the problem's samples, and its whole duration."""
    pulses = np.array([start.b1_uT for start in starts])
    x = np.c_[pulses.real, pulses.imag] * _unit(problem)
    if problem.gradient:
        # The gradient's area decides which valley a start finds, so those with none get several.
        areas = np.linspace(1, LARGEST_AREA, len(starts))[:, None] * np.ones(problem.samples)
        scales = [p.gradient.scale if p.gradient else x for p, x in zip(starts, areas, strict=True)]
        x = np.c_[x, np.array(scales) * _gradient_unit(problem)]
    if problem.minimize == "peak":  # as the norm of a pulse that is at its peak throughout
        x = np.c_[x, np.abs(pulses).max(1) * bloch.GAMMA * problem.duration_s]
    if problem.minimize == "duration":
        x = np.c_[x, np.zeros(len(x))]
    return x.astype(np.float32)


def pulse(problem: Problem, x: np.ndarray) -> Waveform:
    real, imaginary = _parts(problem, x.astype(float))
    duration_s = problem.duration_s
    if problem.minimize == "duration":
        duration_s = min(float(f"{duration_s * float(_share(problem, x)):.6g}"), duration_s)
    stronger, gradient = problem.duration_s / duration_s, None
    if hardware := problem.gradient:
        scale = np.asarray(_allowed(problem, _scale(problem, x)), float)
        gradient = Shaped(scale * hardware.nominal_mT_m * stronger, hardware)
    b1_uT = (real + 1j * imaginary) / _unit(problem) * stronger
    return Waveform(b1_uT, duration_s, gradient=gradient)


def lasting(problem: Problem, x: np.ndarray, duration_s: float) -> np.ndarray:
    """Returns variables `[pulses, ...]` with that duration, or the longest that is allowed."""
    last = DURATION_UNIT * min(math.log(duration_s / problem.duration_s), 0)
    return np.c_[x[:, :-1], np.full(len(x), last)].astype(np.float32)


def cost(problem: Problem, x: Array) -> Array:
    samples = x[: 2 * problem.samples]
    if problem.minimize == "energy":
        return samples @ samples / 2
    peak = problem.minimize == "peak"
    aim = PEAK_COST * x[-1] ** 2 / 2 if peak else DURATION_COST * _share(problem, x)
    return aim + TIE_BREAK * samples @ samples / 2


def constraints(problem: Problem, x: Array, margins: Array) -> list[Array]:
    """Returns what must not be above 0. Points that share a ripple share its weight."""
    (real, imaginary), share, unit = _parts(problem, x), _share(problem, x), _unit(problem)
    b1_uT = (real + 1j * imaginary) / unit
    if problem.gradient:
        measured = measure_varying(problem, b1_uT, _allowed(problem, _scale(problem, x)), share)
    elif problem.minimize == "duration":
        measured = measure_shortened(problem, b1_uT, share)
    else:
        measured = problem.measure(b1_uT)
    found = []
    for limit, values, margin in zip(problem.limits, measured, margins[:-2], strict=True):
        scales = len(limit.grid(problem.duration_s, False).b1_scales)
        scales *= len(problem.gradient.shifts_hz) if problem.gradient else 1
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
        found.append(steps - problem.max_step_uT * unit * share + margins[-2])
    if hardware := problem.gradient:
        scale, most = _scale(problem, x), hardware.max_mT_m / hardware.nominal_mT_m * share
        steps = jnp.abs(jnp.diff(scale)) - _slew_step(problem, hardware.slew_T_m_s) * share**2
        past = -scale, scale - most, scale.mean(keepdims=True) - LARGEST_AREA
        found.append(jnp.concatenate(past) * GRADIENT_WEIGHT)
        found.append(steps * GRADIENT_WEIGHT + margins[-1])
    return found


def excesses(problem: Problem, verdict: Verdict) -> np.ndarray:
    """Returns how far a pulse is past each limit, the step and the slew, in margins' units."""
    pairs = zip(problem.limits, verdict.figures, strict=True)
    step = (verdict.step_uT - (problem.max_step_uT or math.inf)) * _unit(verdict.problem)
    slew = verdict.pulse.slew_T_m_s - (
        problem.gradient.slew_T_m_s if problem.gradient else math.inf
    )
    share = verdict.problem.duration_s / problem.duration_s
    slew = _slew_step(problem, slew) * share**2 * GRADIENT_WEIGHT
    return np.array([*(_excess(limit, value) for limit, value in pairs), step, slew])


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


def _scale(problem: Problem, x: Any) -> Any:
    """Returns the gradient over the nominal one, as it would be in the whole duration."""
    return x[2 * problem.samples : 3 * problem.samples] / _gradient_unit(problem)


def _allowed(problem: Problem, scale: Array) -> Array:
    """Returns what the fast path can take. Its corners lie well past the constraints."""
    assert problem.gradient
    most, mean = problem.gradient.ceiling
    scale = jnp.clip(scale, -most, most)
    return scale / jnp.maximum(jnp.abs(scale).mean() / mean, 1)


def _slew_step(problem: Problem, slew_T_m_s: float) -> float:
    """Returns how far that slew rate moves the scale in one sample."""
    nominal_mT_m = problem.gradient.nominal_mT_m if problem.gradient else 1
    return 1000 * slew_T_m_s * problem.duration_s / problem.samples / nominal_mT_m


def _gradient_unit(problem: Problem) -> float:
    return GRADIENT_NORM / math.sqrt(problem.samples)


def _share(problem: Problem, x: Any) -> Any:
    """Returns the share of the problem's duration that the pulse lasts."""
    if problem.minimize != "duration":
        return 1.0
    return jnp.exp(jnp.clip(x[-1] / DURATION_UNIT, -10, math.log(LONGEST)))


def _unit(problem: Problem) -> float:
    return bloch.GAMMA * problem.duration_s / math.sqrt(problem.samples)
