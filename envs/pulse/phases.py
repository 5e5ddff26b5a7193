"""How a profile's phase runs over a band: its straight line, and what is left beside that."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def line(values: Array, offsets_hz: ArrayLike, weights: ArrayLike = 1.0) -> tuple[Array, Array]:
    """Returns the delay of the unwrapped phase's least-squares line, in s, and the rest, in rad.

    `values` are complex, `[..., offsets]`, and neighbours differ by under half a turn. A delay τ is
    a phase of −2π·f·τ.
    """
    turns = values[..., 1:] * values[..., :-1].conj()
    steps = jnp.arctan2(turns.imag, turns.real + 1e-12)  # the angle of 0 has no slope
    phase = jnp.cumulative_sum(steps, axis=-1, include_initial=True)
    weights = jnp.broadcast_to(weights, phase.shape)
    weights /= weights.sum(-1, keepdims=True)

    def mean(x: Array) -> Array:
        return (weights * x).sum(-1, keepdims=True)

    offsets = jnp.asarray(offsets_hz)
    offsets, phase = offsets - mean(offsets), phase - mean(phase)
    slope = mean(offsets * phase) / (mean(offsets**2) + 1e-12)
    return -slope[..., 0] / (2 * math.pi), phase - slope * offsets


def undelayed(values: Array, offsets_hz: ArrayLike, delay_s: ArrayLike) -> Array:
    """Returns `values` with that much precession undone."""
    return values * jnp.exp(2j * math.pi * jnp.asarray(offsets_hz) * delay_s)
