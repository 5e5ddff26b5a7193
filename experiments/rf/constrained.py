"""The best pulse within the limits: an augmented Lagrangian (Rockafellar 1973) around L-BFGS."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs.pulse import Problem
from jaxrl.experiments.rf import blocks, lbfgs, program, verdict
from jaxrl.experiments.rf.waveform import Waveform

# The penalty and the steps of each round. A weak first penalty lets a start leave a poor valley.
SEARCH = [(30 * 2**number, 60) for number in range(6)]  # of all the starts
POLISH = [(2000, 300), (4000, 300), *[(8000, 300)] * 8]  # of the best few
FINISH = [(16_000, 200)] * 2  # of the best, after each tightening
WITH_GRADIENT = 6  # times those last two's steps. A longer search would end in a poorer valley
TIGHTENINGS = 8
SAFETY = 1e-5  # rad: what a tightening adds, doubled each time
HOPELESS = 0.01  # rad: a violation that no margin will mend
SETTLED = 1e-4  # rad: with a gradient, a larger violation shows that the descent is not done
RASTER_S = 1e-5  # a least duration is rounded up to a scanner's usual raster
JITTER = 1e-3  # rad: no gradient leads away from an empty or a mirrored pulse


class Iterate(NamedTuple):
    x: Any
    multipliers: list[Any]  # for each of the program's constraints
    merit: Any  # the cost, and about what it would cost to meet the limits
    violation: Any  # the largest, in rad


def begin(problem: Problem, starts: Sequence[Waveform]) -> tuple[Iterate, np.ndarray]:
    """Returns an iterate for each start, and the margins of the limits, the step and the slew."""
    x, margins = program.variables(problem, starts), np.zeros(len(problem.limits) + 2, np.float32)
    shapes = jax.eval_shape(partial(program.constraints, problem), x[0], margins)
    multipliers = [np.zeros((len(x), *shape.shape), np.float32) for shape in shapes]
    return Iterate(x, multipliers, *np.zeros((2, len(x)), np.float32)), margins


def refine(
    problem: Problem, starts: Sequence[Waveform], seed: int, device: jax.Device
) -> Iterator[tuple[Waveform, float]]:
    """Yields after each round the best pulse so far, and the share of work done."""
    going, margins = begin(problem, starts)
    x, generator = going.x, np.random.default_rng(seed)
    size = blocks.width(advance, problem, going, device, margins, 1.0, 1, False)
    longer = WITH_GRADIENT if problem.gradient else 1
    polish, finish = ([(penalty, longer * n) for penalty, n in x] for x in (POLISH, FINISH))
    work = [max(len(x), size) * n for _, n in SEARCH] + [size * n for _, n in polish]

    def descend(going: Iterate, penalty: float, steps: int, held: bool = False) -> Iterate:
        shared = margins, float(penalty), steps, held
        going = blocks.each(partial(advance, problem), going, device, size, *shared)
        return blocks.take(going, np.argsort(going.merit, kind="stable"))

    def settled(going: Iterate) -> bool:
        return not problem.gradient or going.violation[0] < SETTLED

    for number, (penalty, steps) in enumerate(SEARCH + polish):
        if number < len(SEARCH):
            going = going._replace(x=going.x + generator.normal(0, JITTER, x.shape).astype("f"))
        else:
            going = blocks.take(going, slice(size))
        before, going = blocks.take(going, 0), descend(going, penalty, steps)
        best = blocks.take(going, 0)
        yield program.pulse(problem, best.x), sum(work[: number + 1]) / sum(work)
        # Where the limits cannot be met, the multipliers would grow until they wreck the pulse.
        stuck = best.violation > max(HOPELESS, 0.98 * before.violation)
        level = settled(going) and abs(best.merit - before.merit) < 1e-5 * best.merit
        if number > len(SEARCH) and (stuck or level):
            break

    def on_raster(going: Iterate) -> Iterate:
        if problem.minimize != "duration":
            return going
        steps = math.ceil(program.pulse(problem, going.x[0]).duration_s / RASTER_S + 0.1)
        going = going._replace(x=program.lasting(problem, going.x, steps * RASTER_S))
        for penalty, steps in finish:
            going = descend(going, penalty, steps, True)
        return going

    # The thin grids miss the tops of ripples. Move each bound in by what the dense grid shows.
    going = blocks.take(going, slice(1))
    for attempt in range(TIGHTENINGS + 1):
        pulse = program.pulse(problem, (last := on_raster(going)).x[0])
        if attempt or last is not going:
            yield pulse, 1.0
        found = verdict.judge(problem, pulse)
        if found.holds or going.violation[0] > HOPELESS or attempt == TIGHTENINGS:
            return
        if settled(going):  # a margin stays, so it must not make up for an unfinished descent
            margins += np.maximum(program.excesses(problem, found) + SAFETY * 2**attempt, 0)
        # With a gradient, the multipliers settle too slowly for the margins alone to do.
        firmer = 4 ** min(attempt + 1, 4) if problem.gradient else 1
        for penalty, steps in finish:
            going = descend(going, firmer * penalty, steps)


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, 0, None, None, None, None))
def advance(
    problem: Problem, iterate: Iterate, margins: Array, penalty: Array, steps: Array, held: Array
) -> Iterate:
    """Minimizes the Lagrangian, and then moves the multipliers. A duration may be `held`."""

    def raised(constraints: list[Array]) -> list[Array]:
        pairs = zip(iterate.multipliers, constraints, strict=True)
        return [jnp.maximum(multiplier + penalty * g, 0) for multiplier, g in pairs]

    def lagrangian(x: Array) -> Array:
        if problem.minimize == "duration":
            x = x.at[-1].set(jnp.where(held, iterate.x[-1], x[-1]))
        forces = raised(program.constraints(problem, x, margins))
        return program.cost(problem, x) + sum(force @ force for force in forces) / (2 * penalty)

    x = lbfgs.minimize(lagrangian, iterate.x, steps)
    constraints = program.constraints(problem, x, margins)
    multipliers = raised(constraints)
    over = jnp.maximum(jnp.concatenate(constraints), 0)
    merit = program.cost(problem, x) + jnp.concatenate(multipliers) @ over
    return Iterate(x, multipliers, merit, over.max())
