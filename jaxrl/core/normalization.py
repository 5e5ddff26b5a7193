"""Running statistics, and the standardizing of observations by them."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.tree_util import Partial

from jaxrl.types import Obs
from jaxrl.utils import map_named, named_leaves, select

LIMIT = 10.0  # in standard deviations: a rare reading must not swamp a network's other inputs
GLITCH = 30.0  # in standard deviations: the furthest that a reading counts in the moments
RESOLUTION = 1e-6  # a spread below this share of the mean is float32's rounding
_TINY = 1e-30


class Moments(struct.PyTreeNode):
    """The mean and population variance of all values seen. Before any, they are only a guess."""

    count: Array
    mean: Array
    variance: Array
    rounding: Array  # [2, ...]: what the mean and the variance have yet to move by (Kahan 1965)

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> Self:
        zeros = jnp.zeros((2, *shape), jnp.float32)
        return cls(jnp.float32(0), zeros[0], zeros[0] + 1, zeros)

    @classmethod
    def guess(cls, x: Array) -> Self:
        """Returns moments in the units of a first few values, `[B, ...]`, that count for nothing.

        A part that does not vary among them gets the variance of all parts together.
        """
        mean, variance = jnp.median(x, axis=0), (x - x[0]).var(0)
        overall = (x - x.ravel()[0]).var()
        variance = jnp.where(variance > 0, variance, jnp.where(overall > 0, overall, 1))
        variance = jnp.nan_to_num(variance, nan=1, posinf=1)  # a wild reading's square may overflow
        return cls.empty(x.shape[1:]).replace(mean=mean, variance=variance)

    def add(self, x: Array, valid: Array) -> Self:
        """Returns the moments with the `valid` steps of `x`, `[T, B, ...]`."""
        x = x.astype(jnp.float32)
        shift = _average(x - self.mean, valid)
        variance = _average((x - self.mean - shift) ** 2, valid)
        return self.merge(jnp.sum(valid, dtype=jnp.float32), shift, variance)

    def observe(self, x: Array, valid: Array) -> Self:
        """Returns what `add` does, but one wild reading cannot flatten all later ones.

        Where the deviation is not known yet, or the readings have moved away together, their
        geometric mean distance takes its place. No single one has much say in that.
        """
        distance = abs(x - self.mean)
        moved = select(valid, distance > 0, jnp.array(False))
        logs = jnp.stack([jnp.log(jnp.where(moved, distance, 1)), moved]).sum((1, 2))
        typical = jnp.exp(logs[0] / jnp.maximum(logs[1], 1))
        reach = GLITCH * jnp.maximum(typical, jnp.sqrt(self.variance) * (self.count > 0))
        return self.add(jnp.clip(x, self.mean - reach, self.mean + reach), valid)

    def merge(self, added: Array, shift: Array, variance: Array) -> Self:
        """Adds values whose mean lies `shift` from this one (Chan et al. 1979)."""
        share = added / jnp.maximum(self.count + added, 1)

        old = jnp.stack([self.mean, self.variance])
        toward = jnp.stack([shift, variance + (1 - share) * shift**2])
        kept = jnp.stack([self.mean, (1 - share) * self.variance])
        # Late in a run, a move is smaller than float32's spacing, so what is lost is carried on.
        move = share * toward.at[1].add(-self.variance) + self.rounding
        late = share < 0.01
        new = jnp.where(late, old + move, kept + share * toward)
        rounding = jnp.where(late, move - (new - old), 0)
        return type(self)(self.count + added, new[0], jnp.maximum(new[1], 0), rounding)

    def standardizer(self) -> Partial:
        """Returns what gives the distance from the mean in standard deviations, within ±`LIMIT`.

        A reading that has never varied gives 0, as nothing was learned of what a change means.
        """
        rounding = rounding_of(self.mean)
        scale = jnp.where(self.variance > rounding, jax.lax.rsqrt(self.variance + rounding), 0)
        return Partial(_standardize, self.mean, scale)


class LeafMoments(struct.PyTreeNode):
    """The `Moments` of those leaves of a tree that hold numbers, by name."""

    count: Array
    leaves: dict[str, Moments]

    def observe(self, obs: Obs, valid: Array) -> Self:
        named = named_leaves(obs)
        moved = {name: x.observe(named[name], valid) for name, x in self.leaves.items()}
        return type(self)(self.count + jnp.sum(valid, dtype=jnp.float32), moved)

    def standardizer(self) -> Partial:
        return Partial(_standardize_leaves, {k: x.standardizer() for k, x in self.leaves.items()})


def first_moments(inputs: Obs, guess: bool) -> Moments | LeafMoments:
    """Returns those for the first observations, `[1, B, ...]`, as `Model.cast` gives them."""
    found = {
        name: Moments.guess(x[0]) if guess else Moments.empty(x.shape[2:])
        for name, x in named_leaves(inputs).items()
        if x.dtype == jnp.float32
    }
    return found.get("") or LeafMoments(jnp.float32(0), found)


def rounding_of(mean: Array | np.ndarray) -> Array | np.ndarray:
    """Returns the variance that rounding alone may give to readings with that mean."""
    return (RESOLUTION * mean) ** 2 + _TINY


def _standardize(mean: Array, scale: Array, x: Array) -> Array:
    return jnp.clip((x - mean) * scale, -LIMIT, LIMIT)


def _standardize_leaves(each: dict[str, Partial], obs: Obs) -> Obs:
    return map_named(lambda name, x: each[name](x) if name in each else x, obs)


def _average(x: Array, valid: Array) -> Array:
    """Returns the mean of `[T, B, ...]` over the `valid` steps, or 0 if there are none."""
    count = jnp.sum(valid, dtype=x.dtype)
    return select(valid, x, jnp.zeros((), x.dtype)).sum((0, 1)) / jnp.maximum(count, 1)
