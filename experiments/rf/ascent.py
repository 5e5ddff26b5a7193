"""The refinement of Shin et al. (2021): Adam on the reward, with the amplitude through tanh."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrl.envs.pulse import Problem
from jaxrl.experiments.rf import blocks
from jaxrl.experiments.rf.waveform import Waveform
from jaxrl.utils import select

ROUND = 250  # steps between two looks from the host
PATIENCE = 500  # steps without a gain, after which the rate is cut tenfold
_OPTIMIZER = optax.chain(optax.adam(1e-2), optax.contrib.reduce_on_plateau(0.1, PATIENCE, 0, 1e-6))


class Iterate(NamedTuple):
    x: Array | np.ndarray  # [2, samples]: the amplitude before tanh, and the phase over π
    opt_state: optax.OptState
    best_x: Array | np.ndarray
    best_loss: Array | np.ndarray


def refine(
    problem: Problem, pulses: Sequence[Waveform], steps: int, device: jax.Device
) -> Iterator[tuple[Waveform, float]]:
    """Yields after each round the best pulse so far, and the share of work done."""
    starts = np.array([pulse.b1_uT for pulse in pulses])
    amplitude = np.clip(2 * np.abs(starts) / problem.peak_uT - 1, -0.999, 0.999)
    x = np.stack([np.arctanh(amplitude), np.angle(starts) / math.pi], 1).astype(np.float32)
    going = Iterate(
        x, jax.device_get(jax.vmap(_OPTIMIZER.init)(x)), x, np.full(len(x), np.inf, "f")
    )
    size = blocks.width(_round, problem, going, device, ROUND)
    for done in range(0, steps, ROUND):
        going = blocks.each(partial(_round, problem), going, device, size, min(ROUND, steps - done))
        best = np.asarray(_pulse(problem, going.best_x[np.argmin(going.best_loss)]), complex)
        yield Waveform(best, problem.duration_s), min(done + ROUND, steps) / steps


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, 0, None))
def _round(problem: Problem, iterate: Iterate, steps: Array) -> Iterate:
    def loss(x: Array) -> Array:
        b1_uT = _pulse(problem, x)
        return -problem.reward(b1_uT, problem.figures(b1_uT))

    def step(_: Array, iterate: Iterate) -> Iterate:
        value, gradient = jax.value_and_grad(loss)(iterate.x)
        change, opt_state = _OPTIMIZER.update(gradient, iterate.opt_state, value=value)
        best = select(
            value < iterate.best_loss, (iterate.x, value), (iterate.best_x, iterate.best_loss)
        )
        return Iterate(iterate.x + change, opt_state, *best)

    return jax.lax.fori_loop(0, steps, step, iterate)


def _pulse(problem: Problem, x: Array | np.ndarray) -> Array:
    b1_uT = problem.peak_uT * (jnp.tanh(x[0]) + 1) / 2 * jnp.exp(1j * math.pi * x[1])
    return jnp.pad(b1_uT[1:-1], 1) if problem.zero_ends else b1_uT
