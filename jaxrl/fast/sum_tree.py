"""Draws in proportion to a million weights, without their running sum.

That sum would be slow, and in float32 it would stop growing for a small weight among many.
"""

import jax
import jax.numpy as jnp
from jax import Array

BRANCHES = 32


def proportional(key: Array, weights: Array, count: int) -> Array:
    """Returns `count` places among `weights`, each drawn with a chance that goes as its own."""
    levels: list[Array] = []
    while not levels or len(weights) > 1:
        levels.append(jnp.pad(weights, (0, -len(weights) % BRANCHES)).reshape(-1, BRANCHES))
        weights = levels[-1].sum(1)
    place, shares = jnp.zeros(count, jnp.int32), jax.random.uniform(key, (len(levels), count, 1))
    for level, share in zip(reversed(levels), shares, strict=True):
        own = level[place]
        ends = own.cumsum(1)
        # The last branch with any weight that begins by the drawn point, whatever the rounding.
        begun = (own > 0) & (ends - own <= share * ends[:, -1:])
        place = place * BRANCHES + jnp.where(begun, jnp.arange(BRANCHES), 0).max(1)
    return place
