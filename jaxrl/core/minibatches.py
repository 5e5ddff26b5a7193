"""Shuffles a batch into minibatches, with no sort and no traffic between devices.

The steps, or whole columns, stand in groups of as many neighbours as there are minibatches. Each
group is rotated by a random offset, and every minibatch gets one member of every group.
"""

from collections.abc import Callable
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.rollout import Batch
from jaxrl.types import Carry, Metrics, Tree

KEYS = ("dropout", "precompute", "loss", "after_step")  # what a gradient step may draw for


class Minibatch(struct.PyTreeNode):
    """All that one gradient step is given."""

    batch: Batch
    carry: Carry  # before its first row
    keys: dict[str, Array]
    step: Array  # the gradient steps before this one
    precomputed: dict[str, object]  # by the stage's name
    trains_policy: bool = struct.field(pytree_node=False, default=True)


class Epochs(struct.PyTreeNode):
    """An update's minibatches. Their steps are gathered one epoch at a time, to save memory."""

    grouped: Batch  # [T, groups, minibatches, ...] of whole columns; T is 1 for single steps
    members: Array | None  # [epochs, minibatches, groups]: whom each minibatch takes of each group
    extras: tuple[dict[str, Array], Array, dict[str, object]]  # the rest of each `Minibatch`
    unroll: int = struct.field(pytree_node=False, default=1)  # steps in a pass of an updater's loop

    @classmethod
    def of(
        cls,
        batch: Batch,
        shape: tuple[int, int],
        whole_columns: bool,
        updates: Array,
        shuffle_key: Array | None,
        key: Array,
    ) -> Self:
        """`shape` is the epochs and their minibatches. With no `shuffle_key` the order stays."""
        epochs, count = shape
        if count > 1 and not whole_columns:  # a device's steps stay together
            batch = jax.tree.map(lambda x: jax.lax.collapse(x.swapaxes(0, 1), 0, 2)[None], batch)
        groups, members = batch.valid.shape[1] // count, None
        grouped = jax.tree.map(lambda x: x.reshape(len(x), groups, count, *x.shape[2:]), batch)
        if shuffle_key is not None and count > 1:
            offsets = jax.random.bits(shuffle_key, (epochs, 1, groups), jnp.uint32) % count
            members = (offsets + jnp.arange(count, dtype=jnp.uint32)[:, None]) % count
        keys = dict(zip(KEYS, jax.random.split(key, (len(KEYS), *shape)), strict=True))
        steps = updates * (epochs * count) + jnp.arange(epochs * count).reshape(shape)
        return cls(grouped, members, (keys, steps, {}))

    def scan(
        self, epoch: Callable[[Tree, Minibatch], tuple[Tree, Metrics]], state: Tree
    ) -> tuple[Tree, Metrics]:
        """Returns the state after each `epoch(state, its minibatches)`, and the mean metrics."""
        state, metrics = jax.lax.scan(
            lambda state, x: epoch(state, self.gather(*x)), state, (self.members, self.extras)
        )
        return state, jax.tree.map(lambda x: x.mean((0, 1)), metrics)

    def with_precomputed(self, precompute: Callable[[Minibatch], dict[str, object]]) -> Self:
        """Returns these epochs with `precompute`'s result for all minibatches, made at once."""
        found = jax.vmap(jax.vmap(precompute))(jax.vmap(self.gather)(self.members, self.extras))
        return self.replace(extras=(*self.extras[:2], found))

    def gather(self, members: Array | None, extras: tuple) -> Minibatch:
        """Returns one epoch's minibatches, stacked: `[minibatches, T, groups, ...]`."""
        if members is None:
            batch = jax.tree.map(lambda x: jnp.moveaxis(x, 2, 0), self.grouped)
        else:
            batch = jax.tree.map(lambda x: _take(x, members), self.grouped)
        return Minibatch(batch, jax.tree.map(lambda x: x[:, 0], batch.carry), *extras)


@jax.jit  # so that it is traced once for each shape
@partial(jax.vmap, in_axes=1, out_axes=2)
def _take(group: Array, members: Array) -> Array:
    return group.at[:, members].get(mode="promise_in_bounds").swapaxes(0, 1)
