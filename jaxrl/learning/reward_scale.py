"""Brings rewards to a size that a critic can learn, and leaves the best policy what it was."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.fast.recurrence import accumulate
from jaxrl.learning.normalization import Moments
from jaxrl.rollout import Batch

__all__: list[str] = []

OFF, UNDECIDED, ON = -1.0, 0.0, 1.0
WORTHWHILE = 0.5  # centring must take at least this share off the sums' mean square
CONSTANT = 1e-10  # and if it leaves less than this share, the rewards have not varied yet
SLOWEST = 1e-4  # the least share of a rollout in the mean, which would stall in float32
LARGEST_MEAN = 10.0  # of uncentred sums, once they are scaled


class RewardScale(struct.PyTreeNode):
    """Divides rewards by the spread of their discounted sums. Nothing is clipped.

    A constant in every reward changes the best policy only if actions decide when an episode
    terminates. So rewards that lie far from 0 are centred too, until an episode shows that they do.
    """

    discounted: Array  # [B]: each episode's discounted sum of rewards so far
    moments: Moments  # of such sums
    steps: Array  # [B, 2]: each episode's steps so far, discounted and plain
    # The mean reward; the mean square of the centred sums; the length of the first episodes that
    # terminated, or 0; and whether centring is ON, OFF or UNDECIDED. One array is one launch.
    centring: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        zeros = jnp.zeros((size, 2), jnp.float32)
        return cls(zeros[:, 0], Moments.empty(), zeros, jnp.zeros(4, jnp.float32))

    def add(self, batch: Batch, gamma: float) -> Self:
        """Returns the statistics after a rollout."""
        rewards, valid, done = batch.reward.astype(jnp.float32), batch.valid, batch.done
        goes_on, ones = ~jnp.roll(done, 1, axis=0).at[0].set(False), jnp.ones_like(rewards)
        decay = jnp.where(valid, gamma, ones).astype(jnp.float32)
        running = accumulate(
            jnp.stack([decay, decay, ones]) * goes_on,
            jnp.where(valid, jnp.stack([rewards, ones, ones]), 0),
            jnp.concatenate([self.discounted[None], self.steps.T]),
            axis=1,
        )
        sums, weights, steps = running
        mean, square, length, mode = self.centring
        count, ended = jnp.sum(valid, dtype=jnp.float32), batch.terminated
        share = jnp.maximum(count / jnp.maximum(self.moments.count + count, 1), SLOWEST)

        def averages(*parts: Array) -> Array:
            """One sum is one launch, and one exchange between devices."""
            return jnp.where(valid, jnp.stack(parts), 0).sum((1, 2)) / jnp.maximum(count, 1)

        sums_off = sums - self.moments.mean
        shift, mean_off, ends, lengths = averages(sums_off, rewards - mean, ended, steps * ended)
        mean += share * mean_off
        length = jnp.where(length > 0, length, jnp.round(lengths / jnp.maximum(ends, 1e-30)))
        variance, new_square, uneven = averages(
            (sums_off - shift) ** 2,
            (sums - mean * weights) ** 2,
            (length > 0) & (ended != (steps >= length)),
        )
        moments = self.moments.merge(count, shift, variance)
        square += share * (new_square - square)

        whole = moments.variance + moments.mean**2
        decided = jnp.where(square < (1 - WORTHWHILE) * whole, ON, OFF)
        mode = jnp.where((mode == UNDECIDED) & (square > CONSTANT * whole), decided, mode)
        centring = jnp.stack([mean, square, length, jnp.where(uneven > 0, OFF, mode)])
        last = jnp.where(done[-1], 0, running[:, -1])
        return type(self)(last[0], moments, last[1:].T, centring)

    def apply(self, rewards: Array) -> Array:
        mean, square, _, mode = self.centring
        uncentred = jnp.maximum(self.moments.variance, (self.moments.mean / LARGEST_MEAN) ** 2)
        centre, square = jnp.where(mode == ON, mean, 0), jnp.where(mode == ON, square, uncentred)
        return (rewards - centre) * jax.lax.rsqrt(square + 1e-30)
