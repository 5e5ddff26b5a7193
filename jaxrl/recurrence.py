"""The GRU's scan, with its gradient written out.

Left to JAX, each step of the backward scan would transpose the weights and add a whole matrix to
their gradient. Here both happen once.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

__all__: list[str] = []


@jax.custom_vjp
def recur(weights: Array, bias: Array, carry: Array, driven: Array, first: Array) -> Array:
    """Returns the states `[T, B, H]`, given the inputs' share of the gates, `[T, B, 3H]`."""
    return _forward(weights, bias, carry, driven, first)[0]


def _cell(state: Array, recalled: Array, driven: Array) -> Array:
    reset_x, keep_x, new_x = jnp.split(driven, 3, axis=-1)
    reset_h, keep_h, new_h = jnp.split(recalled, 3, axis=-1)
    keep = jax.nn.sigmoid(keep_x + keep_h)
    return keep * state + (1 - keep) * jnp.tanh(new_x + jax.nn.sigmoid(reset_x + reset_h) * new_h)


def _forward(weights: Array, bias: Array, carry: Array, driven: Array, first: Array) -> Any:
    def advance(state: Array, step: tuple[Array, Array]) -> Any:
        driven, restart = step
        before = jnp.where(restart[:, None], 0, state)
        recalled = before @ weights + bias
        after = _cell(before, recalled, driven)
        return after, (after, before, recalled)

    states, before, recalled = jax.lax.scan(advance, carry, (driven, first))[1]
    return states, (weights, before, recalled, driven, first)


def _backward(kept: Any, cotangent: Array) -> Any:
    weights, before, recalled, driven, first = kept
    transposed = jax.lax.optimization_barrier(weights.T)

    def retreat(later: Array, step: tuple[Array, ...]) -> Any:
        own, restart, *inputs = step
        direct, by_recalled, by_driven = jax.vjp(_cell, *inputs)[1](later + own)
        earlier = jnp.where(restart[:, None], 0, direct + by_recalled @ transposed)
        return earlier, (by_recalled, by_driven)

    steps = cotangent, first, before, recalled, driven
    by_carry, (by_recalled, by_driven) = jax.lax.scan(
        retreat, jnp.zeros_like(cotangent[0]), steps, reverse=True
    )
    by_weights = jnp.einsum("tbi,tbo->io", before, by_recalled)
    return by_weights, by_recalled.sum((0, 1)), by_carry, by_driven, None


recur.defvjp(_forward, _backward)
