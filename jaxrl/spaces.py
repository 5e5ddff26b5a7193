"""The two spaces that gymnax lacks, and what the loop asks of any space.

A space is known by its fields, so gymnax's and Gymnasium's both work. Importing gymnax would
start JAX.
"""

import math
from collections.abc import Mapping
from typing import Any, Protocol, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxrl.errors import InputError
from jaxrl.types import Action

__all__ = ["MultiBinary", "MultiDiscrete"]


class Space(Protocol):
    shape: tuple[int, ...]


class Discrete(Space, Protocol):
    n: int


class Box(Space, Protocol):
    low: Array
    high: Array


class MultiDiscrete:
    """An array of whole numbers. Each has as many values as `nvec` says, counted from `start`.

    As an action, it is several choices at once. As an observation, it is codes to be embedded.
    """

    def __init__(self, nvec: ArrayLike, start: ArrayLike = 0):
        self.nvec = np.asarray(nvec, np.int32)
        self.start = np.broadcast_to(np.asarray(start, np.int32), self.nvec.shape)
        self.shape, self.dtype = self.nvec.shape, np.dtype(np.int32)
        if not self.nvec.size or self.nvec.min() < 1:
            raise InputError(f"each number of a MultiDiscrete needs a value or more: {self}")

    def sample(self, key: Array) -> Array:
        """Returns a uniform draw."""
        return jax.random.randint(key, self.shape, 0, self.nvec) + self.start

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.nvec.tolist()})"


class MultiBinary(MultiDiscrete):
    """An array of that shape, of zeros and ones."""

    def __init__(self, shape: int | tuple[int, ...]):
        super().__init__(np.full(shape, 2))


def is_binary(space: object) -> bool:
    return any(kind.__name__ == "MultiBinary" for kind in type(space).__mro__)


def is_discrete(space: object) -> TypeGuard[Discrete]:
    return hasattr(space, "n") and not is_binary(space)


def is_box(space: object) -> TypeGuard[Box]:
    return hasattr(space, "low")


def is_whole(space: object) -> bool:
    """Returns whether a space is a `Box` of whole numbers."""
    return is_box(space) and jnp.issubdtype(getattr(space, "dtype", float), jnp.integer)


def is_tree(space: object) -> bool:
    """Returns whether a space is a `Dict` or a `Tuple`."""
    return hasattr(space, "spaces")


def tree(space: Any) -> Any:
    """Returns a `Dict` or a `Tuple` as a plain tree of the spaces in it, and any other as it is."""
    if not is_tree(space):
        return space
    if isinstance(space.spaces, Mapping):
        return {name: tree(part) for name, part in space.spaces.items()}
    return tuple(map(tree, space.spaces))


def choices(space: Space) -> tuple[int, ...]:
    """Returns the values of each number of a `MultiDiscrete` or `MultiBinary`; else nothing."""
    if is_binary(space):
        return (2,) * math.prod(space.shape)
    return tuple(np.ravel(getattr(space, "nvec", ())).tolist())


def first_value(space: object) -> Any:
    """Returns where a space begins to count, flat if it has several numbers; 0 for a `Box`."""
    if is_tree(space):
        return jax.tree.map(first_value, tree(space))
    start = np.asarray(getattr(space, "start", 0))
    return start.ravel() if start.any() and start.ndim else start.flat[0].item()


def action_size(space: Space) -> int:
    """Returns how many logits an action takes, or the length of a continuous one."""
    if is_tree(space) and (parts := jax.tree.leaves(tree(space))):
        return sum(map(action_size, parts))
    if is_discrete(space):
        return int(space.n)
    if choices(space):
        return sum(choices(space))
    if not is_box(space):
        raise InputError(
            "actions must be Discrete, MultiDiscrete, MultiBinary or a Box, or a Dict or Tuple "
            f"of those, not {space}"
        )
    return math.prod(space.shape)


def clip_action(space: Space, action: Action) -> Action:
    """Returns one action as the environment takes it: in its space's shape and bounds."""
    if is_tree(space):
        return jax.tree.map(clip_action, tree(space), action)
    if is_discrete(space):
        return action
    if not is_box(space):
        return action.reshape(space.shape)
    # Where JAX has 64 bits, an environment's state has them, and a network's action does not.
    clipped = jnp.clip(action.reshape(space.shape).astype(float), space.low, space.high)
    return jnp.round(clipped) if is_whole(space) else clipped


def as_vector(space: Space, action: Action) -> Array:
    """Returns one action, counted from 0, as `action_size` floats. A choice is one-hot."""
    if is_tree(space):
        return jnp.concatenate(jax.tree.leaves(jax.tree.map(as_vector, tree(space), action)))
    if is_box(space):  # only the clipped action had any effect
        return clip_action(space, action).ravel().astype(jnp.float32)
    sizes = choices(space) or (action_size(space),)
    parts = zip(jnp.unstack(jnp.ravel(action)), sizes, strict=True)
    return jnp.concatenate([jax.nn.one_hot(x, size, dtype=jnp.float32) for x, size in parts])
