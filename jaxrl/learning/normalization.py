"""Running statistics, and the scaling of observations and rewards by them."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.fast.recurrence import accumulate
from jaxrl.utils import select

__all__: list[str] = []

LIMIT = 10.0  # in deviations: a value that was always constant must not swamp the rest


class Moments(struct.PyTreeNode):
    """The mean and population variance of all values seen. Before any, they are 0 and 1."""

    count: Array
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def add(self, x: Array, valid: Array) -> Self:
        """Returns the moments with the `valid` steps of `x`, `[T, B, ...]` (Chan et al. 1979)."""
        added = jnp.sum(valid, dtype=jnp.float32)

        def average(values: Array) -> Array:
            return select(valid, values, jnp.zeros(())).sum((0, 1)) / jnp.maximum(added, 1)

        shift = average(x - self.mean)
        variance = average((x - self.mean - shift) ** 2)
        share = added / jnp.maximum(self.count + added, 1)
        return self.replace(
            count=self.count + added,
            mean=self.mean + share * shift,
            variance=(1 - share) * (self.variance + share * shift**2) + share * variance,
        )

    def scale(self, x: Array) -> Array:
        """Returns `x` in standard deviations, within ±`LIMIT`."""
        return jnp.clip(x * jax.lax.rsqrt(self.variance + 1e-8), -LIMIT, LIMIT)

    def standardize(self, x: Array) -> Array:
        """Returns the distance of `x` from the mean, scaled."""
        return self.scale(x - self.mean)


class RewardScale(struct.PyTreeNode):
    """Each environment's discounted sum of rewards so far, `[B]`, and the moments of such sums."""

    discounted: Array
    moments: Moments

    def add(self, rewards: Array, done: Array, valid: Array, gamma: float) -> Self:
        """Returns the statistics after a rollout, whose arrays are `[T, B]`."""
        kept = jnp.where(valid, gamma, 1) * ~jnp.roll(done, 1, axis=0).at[0].set(False)
        totals = accumulate(
            kept.astype(rewards.dtype), jnp.where(valid, rewards, 0), self.discounted
        )
        discounted = jnp.where(done[-1], 0, totals[-1])
        return self.replace(discounted=discounted, moments=self.moments.add(totals, valid))
