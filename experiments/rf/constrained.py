"""Least energy within the limits: an augmented Lagrangian (Rockafellar 1973) around L-BFGS.

The variables are the samples' real and imaginary parts, scaled so that their norm is the pulse's
root mean square turn in radians. The limits are in angles too, so one penalty suits every problem.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs import bloch
from jaxrl.envs.pulse.problem import SEARCH_DENSITY, Limit, Problem
from jaxrl.experiments.rf import lanes, lbfgs, verdict

__all__: list[str] = []

# The penalty and the steps of each round. A weak first penalty lets a start leave a poor valley.
SEARCH = [(30 * 2**number, 60) for number in range(6)]  # of all the starts
POLISH = [(2000, 300), (4000, 300), *[(8000, 300)] * 8]  # of the best few
FINISH = [(16_000, 200)] * 2  # of the best, after each tightening
TIGHTENINGS = 8
SAFETY = 1e-5  # rad: what a tightening adds, doubled each time
HOPELESS = 0.01  # rad: a violation that no margin will mend
JITTER = 1e-3  # rad: no gradient leads away from an empty or a mirrored pulse


class Lane(NamedTuple):
    x: Any
    multipliers: list[Any]  # for the points of each limit, and last for the peak
    merit: Any  # the energy, and about what it would cost to meet the limits
    violation: Any  # the largest, in rad


def begin(problem: Problem, starts: np.ndarray) -> tuple[Lane, np.ndarray]:
    """Returns a lane for each start, and each limit's margin."""
    x = (np.c_[starts.real, starts.imag] * _unit(problem)).astype(np.float32)
    margins = np.zeros(len(problem.limits), np.float32)
    shapes = jax.eval_shape(partial(_constraints, problem), x[0], margins)
    multipliers = [np.zeros((len(x), *shape.shape), np.float32) for shape in shapes]
    return Lane(x, multipliers, *np.zeros((2, len(x)), np.float32)), margins


def refine(
    problem: Problem, starts: np.ndarray, seed: int, device: jax.Device
) -> Iterator[tuple[np.ndarray, float]]:
    """Yields after each round the best pulse so far, and the share of the work that is done."""
    going, margins = begin(problem, starts)
    x, generator = going.x, np.random.default_rng(seed)
    size = lanes.width(advance, problem, going, device, margins, 1.0, 1)
    work = [max(len(x), size) * n for _, n in SEARCH] + [size * n for _, n in POLISH]

    def descend(going: Lane, penalty: float, steps: int) -> Lane:
        shared = margins, float(penalty), steps
        going = lanes.each(partial(advance, problem), going, device, size, *shared)
        return lanes.take(going, np.argsort(going.merit, kind="stable"))

    for number, (penalty, steps) in enumerate(SEARCH + POLISH):
        if number < len(SEARCH):
            going = going._replace(x=going.x + generator.normal(0, JITTER, x.shape).astype("f"))
        else:
            going = lanes.take(going, slice(size))
        before, going = lanes.take(going, 0), descend(going, penalty, steps)
        best = lanes.take(going, 0)
        yield _pulse(problem, best.x), sum(work[: number + 1]) / sum(work)
        # Where the limits cannot be met, the multipliers would grow until they wreck the pulse.
        stuck = best.violation > max(HOPELESS, 0.98 * before.violation)
        if number > len(SEARCH) and (stuck or abs(best.merit - before.merit) < 1e-5 * best.merit):
            break

    # The thin grids miss the tops of ripples. Move each bound in by what the dense grid shows.
    going = lanes.take(going, slice(1))
    for attempt in range(TIGHTENINGS):
        found = verdict.judge(problem, _pulse(problem, going.x[0]))
        if found.holds or going.violation[0] > HOPELESS:
            return
        pairs = zip(problem.limits, found.figures, strict=True)
        excess = np.array([_excess(limit, value) for limit, value in pairs])
        margins += np.maximum(excess + SAFETY * 2**attempt, 0)
        for penalty, steps in FINISH:
            going = descend(going, penalty, steps)
        yield _pulse(problem, going.x[0]), 1.0


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, 0, None, None, None))
def advance(problem: Problem, lane: Lane, margins: Array, penalty: Array, steps: Array) -> Lane:
    """Minimizes the Lagrangian, and then moves the multipliers."""

    def raised(constraints: list[Array]) -> list[Array]:
        pairs = zip(lane.multipliers, constraints, strict=True)
        return [jnp.maximum(multiplier + penalty * g, 0) for multiplier, g in pairs]

    def lagrangian(x: Array) -> Array:
        forces = raised(_constraints(problem, x, margins))
        return x @ x / 2 + sum(force @ force for force in forces) / (2 * penalty)

    x = lbfgs.minimize(lagrangian, lane.x, steps)
    constraints = _constraints(problem, x, margins)
    multipliers = raised(constraints)
    over = jnp.maximum(jnp.concatenate(constraints), 0)
    return Lane(x, multipliers, x @ x / 2 + jnp.concatenate(multipliers) @ over, over.max())


def _constraints(problem: Problem, x: Array, margins: Array) -> list[Array]:
    """Returns what must not be above 0. Points that share a ripple share its weight."""
    real, imaginary = jnp.split(x, 2)
    measured = problem.measure((real + 1j * imaginary) / _unit(problem))
    found = []
    for limit, values, margin in zip(problem.limits, measured, margins, strict=True):
        scales = len(limit.grid(problem.duration_s, False).b1_scales)
        sharing = min(SEARCH_DENSITY * scales, len(values))
        found.append((_excess(limit, values) + margin) / math.sqrt(sharing))
    return [*found, jnp.sqrt(real**2 + imaginary**2 + 1e-12) - problem.peak_uT * _unit(problem)]


def _excess(limit: Limit, values: Array) -> Array:
    """Returns the excess as an angle. Near ±1 a quantity changes with that angle's square."""
    pole = round(limit.bound)
    if not pole:
        return limit.sign * (values - limit.bound)
    angle, bound = (jnp.sqrt(2 * jnp.maximum(1 - pole * v, 1e-7)) for v in (values, limit.bound))
    return limit.sign * pole * (bound - angle)


def _unit(problem: Problem) -> float:
    return bloch.GAMMA * problem.duration_s / math.sqrt(problem.samples)


def _pulse(problem: Problem, x: np.ndarray) -> np.ndarray:
    real, imaginary = np.split(x.astype(float), 2)
    return (real + 1j * imaginary) / _unit(problem)
