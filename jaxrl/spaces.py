"""The two spaces that gymnax lacks, and what the loop asks of any space.

A space is known by its fields, so gymnax's and Gymnasium's both work. Importing gymnax would
start JAX.
"""

import math
from typing import Any, Protocol, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxrl.errors import InputError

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


def choices(space: Space) -> tuple[int, ...]:
    """Returns the values of each number of a `MultiDiscrete` or `MultiBinary`; else nothing."""
    if is_binary(space):
        return (2,) * math.prod(space.shape)
    return tuple(np.ravel(getattr(space, "nvec", ())).tolist())


def first_value(space: object) -> Any:
    """Returns where a space begins to count, flat if it has several numbers; 0 for a `Box`."""
    start = np.asarray(getattr(space, "start", 0))
    return start.ravel() if start.any() and start.ndim else start.flat[0].item()


def action_size(space: Space) -> int:
    """Returns how many logits an action takes, or the length of a continuous one."""
    if is_discrete(space):
        return int(space.n)
    if choices(space):
        return sum(choices(space))
    if not is_box(space):
        raise InputError(
            "actions must be Discrete, MultiDiscrete, MultiBinary or a Box, "
            f"not {type(space).__name__}"
        )
    return math.prod(space.shape)


def clip_action(space: Space, action: Array) -> Array:
    """Returns one action as the environment takes it: in its space's shape and bounds."""
    if is_discrete(space):
        return action
    if not is_box(space):
        return action.reshape(space.shape)
    # Where JAX has 64 bits, an environment's state has them, and a network's action does not.
    clipped = jnp.clip(action.reshape(space.shape).astype(float), space.low, space.high)
    return jnp.round(clipped) if is_whole(space) else clipped
