"""Lets a network give continuous actions as if their bounds were ±1."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl import spaces
from jaxrl.distributions import Distribution, Joint, Normal, TanhNormal
from jaxrl.errors import InputError
from jaxrl.spaces import Box, Space, is_whole

WIDEST = 2.0  # radii: a wider deviation only piles the clipped actions up on the bounds
_UNBOUNDED = 1e30  # as many environments write infinity as float32's largest number


class ActionRange(struct.PyTreeNode):
    """For each axis, where the network's 0 and 1 lie. It stays with the weights that it suits."""

    centre: Array
    radius: Array
    bounded: Array  # 1 or 0

    @classmethod
    def of(cls, space: Box) -> Self:
        """An axis that lacks a bound keeps its unit, and centres on the legal value nearest 0."""
        low, high = (
            jnp.broadcast_to(jnp.asarray(x, jnp.float32), space.shape).ravel()
            for x in (space.low, space.high)
        )
        limit = 2.0**31 if is_whole(space) else _UNBOUNDED  # Gymnasium's infinity, in int32
        bounded = (-low < limit) & (high < limit) & (low < high)
        centre = jnp.where(bounded, low / 2 + high / 2, jnp.clip(0, low, high))
        radius = jnp.where(bounded, high / 2 - low / 2, 1)
        return cls(centre, radius, jnp.float32(bounded))

    @classmethod
    def of_boxes(cls, space: Space) -> Self | None:
        """Returns that of a space's `Box`es, end to end in their tree's order, if it has any."""
        each = [cls.of(x) for x in jax.tree.leaves(spaces.tree(space)) if spaces.is_box(x)]
        return jax.tree.map(lambda *x: jnp.concatenate(x), *each) if each else None

    def stretch(self, dist: Distribution) -> Distribution:
        """Returns the distribution in the environment's units. A `Normal` only widens so far."""
        if isinstance(dist, Joint):
            return self._stretch_parts(dist)
        if isinstance(dist, TanhNormal):
            radius = jnp.broadcast_to(self.radius, dist.mean.shape)
            centre = self.centre + radius * dist.centre
            return dist.replace(centre=centre, radius=radius * dist.radius)
        if not isinstance(dist, Normal):
            raise InputError(f"scale_actions needs a Normal policy, not a {type(dist).__name__}")
        excess = (dist.std * self.bounded / WIDEST) ** 4
        std = dist.std * jax.lax.rsqrt(jnp.sqrt(1 + excess))
        return dist.replace(mean=self.centre + self.radius * dist.mean, std=self.radius * std)

    def shrink(self, action: Array) -> Array:
        """Returns flat actions, `[..., n]`, in the network's units."""
        return (action - self.centre) / self.radius

    def _stretch_parts(self, joint: Joint) -> Joint:
        rest = self

        def one(name: str, part: Distribution) -> Distribution:
            nonlocal rest
            if not isinstance(part, Normal | TanhNormal):
                return part
            size = part.mean.shape[-1]
            own = jax.tree.map(lambda x: x[:size], rest)
            rest = jax.tree.map(lambda x: x[size:], rest)
            return own.stretch(part)

        return joint.replace(parts=joint.map(one))
