"""Lets a critic learn returns of any size and level, and leaves the task as it is.

The critic's output v stands for the return `unit` · (`level` + v) (van Hasselt et al. 2016), and
the losses get rewards and values in that unit. Whatever the level is, every advantage stays the
same, and so does the best policy.

Both follow from the rewards and the endings alone. Were they taken from the critic's own targets,
as in the paper, each change of theirs would move those targets again.
"""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.rollout import Batch
from jaxrl.types import Scalar

# A critic does best to start from 0. Where steps cost, it then hopes for better in states that it
# has not seen, and explores; where they pay, it keeps to what it knows. So the level is only what
# lies beyond these mean returns, in units, which a network soon learns by itself.
REACH = -15.0, 5.0
MOST_GAMMA = 0.999  # with a γ of 1, a mean return need not be finite
RESOLUTION = 1e-6  # a deviation below this share of the mean return is float32's rounding
SLOWEST = 1e-4  # the least share of a rollout in the means, which would stall in float32


class ValueScale(struct.PyTreeNode):
    """Running statistics of all steps so far. Those of a kind are one array, and so one launch."""

    sums: Array  # of steps; of rollouts that paid anything; of the logs of their largest rewards
    means: Array  # of rewards; of terminations; of terminations at the deadline
    largest: Array  # of the rewards' sizes; of the episodes' steps, which is the deadline
    variance: Array  # of a return, if its steps' rewards were independent

    @classmethod
    def empty(cls) -> Self:
        zeros = jnp.zeros(3, jnp.float32)
        return cls(zeros, zeros, zeros[:2], jnp.float32(1))

    def mean(self, gamma: Scalar) -> Array:
        """Returns the mean return, far from any deadline: V = reward + γ · (1 − ending) · V."""
        reward, ending, at_deadline = self.means
        return reward / (1 - _capped(gamma) * (1 - ending + at_deadline))

    @jax.jit  # so that it is traced once, as is `level`
    def unit(self, gamma: Scalar) -> Array:
        """Returns the standard deviation of a return or, until they vary, a share of their mean."""
        (reward, ending, _), deviation = self.means, jnp.sqrt(self.variance)
        varied = deviation > RESOLUTION * abs(reward) / (1 - _capped(gamma) * (1 - ending))
        return jnp.where(varied, deviation, abs(self.mean(gamma)) / REACH[1]) + 1e-15

    @jax.jit
    def level(self, gamma: Scalar, time: Scalar | None = None) -> Array:
        """Returns what is added to a critic's output, at that step of an episode if it is known."""
        mean = self.mean(gamma) / self.unit(gamma)
        return (mean - jnp.clip(mean, *REACH)) * self._left(gamma, time)

    def deadline_term(self, gamma: Scalar, time: Array, terminated: Array) -> Array:
        """Returns what a step's reward gains if values keep the level of an episode's start.

        It is 0 unless episodes terminate at one length. It is the change of a potential, so no
        advantage differs by it (Ng et al. 1999).
        """
        now, later = (self.level(gamma, t) - self.level(gamma, 0.0) for t in (time, time + 1))
        return gamma * jnp.where(terminated, 0, later) - now

    def add(self, batch: Batch, gamma: Scalar) -> Self:
        """Returns the statistics after a rollout."""
        rewards, ended, time = batch.reward.astype(jnp.float32), batch.terminated, batch.time
        steps = jnp.sum(batch.valid, dtype=jnp.float32)
        share = jnp.maximum(steps / jnp.maximum(self.sums[0] + steps, 1), SLOWEST)

        def average(*parts: Array) -> Array:
            """One sum is one launch, and one exchange between devices."""
            return jnp.where(batch.valid, jnp.stack(parts), 0).sum((1, 2)) / jnp.maximum(steps, 1)

        made = jnp.zeros_like(rewards) if time is None else time + 1
        peaks = jnp.where(batch.valid, jnp.stack([abs(rewards), made]), 0).max((1, 2))
        largest, paid = jnp.maximum(self.largest, peaks), peaks[0] > 0
        sums = self.sums + jnp.stack([steps, paid, jnp.log(jnp.where(paid, peaks[0], 1))])

        # A longer episode than any before shows that the deadline was none.
        old = self.means * jnp.stack([True, True, largest[1] == self.largest[1]])
        on_time = ended & (made == largest[1]) & (time is not None)
        means = old + share * average(rewards - old[0], ended - old[1], on_time - old[2])
        new = self.replace(sums=sums, means=means, largest=largest)

        # A return differs from the mean by the discounted sum of these errors.
        later = jnp.where(ended, 0, _capped(gamma) * new._left(gamma, made))
        errors = rewards - new.mean(gamma) * (new._left(gamma, made - 1) - later)
        variance = average(errors**2)[0] / (1 - (_capped(gamma) * (1 - means[1])) ** 2)
        return new.replace(variance=(1 - share) * self.variance + share * variance)

    def _left(self, gamma: Scalar, time: Scalar | None) -> Scalar:
        """Returns the share of the mean return that is still to be had.

        Where episodes terminate at one length, it falls to 0 there. A critic that is shown no
        clock could not learn that, and with rewards far from 0 its errors would drown all else.
        """
        if time is None:
            return 1.0
        _, ending, at_deadline = self.means
        strict = at_deadline / jnp.maximum(ending, 1e-30)
        return 1 - strict * _capped(gamma) ** jnp.maximum(self.largest[1] - time, 0)


def _capped(gamma: Scalar) -> Array:
    return jnp.minimum(jnp.float32(gamma), MOST_GAMMA)
