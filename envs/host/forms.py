"""Observations and actions, between Gymnasium's spaces and JAX's arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from jaxrl.core.masks import MASK
from jaxrl.errors import InputError
from jaxrl.spaces import is_tree, tree
from jaxrl.types import Action, Info, Obs, Tree

ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def shapes(space: spaces.Space) -> Obs:
    """Returns the tree of arrays that JAX gets for a member of a space."""
    if isinstance(space, spaces.Dict):
        return {name: shapes(part) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(shapes, space))
    if not isinstance(space, ARRAYS):
        raise InputError(
            f"observations must be arrays of a fixed size, and {space} is none; "
            "a Host with trees=False flattens those that Gymnasium can, such as Text"
        )
    flags = isinstance(space, spaces.MultiBinary)
    dtype = bool if flags else jax.dtypes.canonicalize_dtype(space.dtype or float)
    return jax.ShapeDtypeStruct(space.shape, dtype)


def copied(obs: Obs, like: Obs) -> Obs:
    """Returns a copy in the types of `like`. Environments reuse their buffers."""
    if isinstance(like, dict):
        return {name: copied(obs[name], x) for name, x in like.items()}
    if isinstance(like, tuple):
        return tuple(map(copied, obs, like))
    given = np.asarray(obs)
    if given.dtype == like.dtype or like.dtype.kind == "f":
        return given.astype(like.dtype)
    with np.errstate(invalid="ignore"):
        found = given.astype(like.dtype)
    if (found != given).any():
        raise InputError(
            f"an observation holds {given[found != given].flat[0]}, which {like.dtype} cannot; "
            "declare its space with a float dtype"
        )
    return found


def check_shapes(obs: Obs, like: Obs, batch_shape: tuple[int, ...] = ()) -> None:
    for x, wanted in zip(jax.tree.leaves(obs), jax.tree.leaves(like), strict=True):
        if x.shape != batch_shape + wanted.shape:
            raise InputError(f"an observation has shape {x.shape}, not its space's {wanted.shape}")


def check_actions(space: spaces.Space) -> None:
    parts = jax.tree.leaves(tree(space))
    if not parts or not all(isinstance(x, ARRAYS) for x in parts):
        raise InputError(
            "actions must be Discrete, MultiDiscrete, MultiBinary or a Box, or a Dict or Tuple "
            f"of those, not {space}"
        )


def joined(space: spaces.Space, action: Action, numpy: Any = np) -> Any:
    """Returns one action as one array, as it crosses to the host and as an `Episode` holds it."""
    if not is_tree(space):
        return numpy.asarray(action)
    parts = jax.tree.map(lambda _, x: numpy.ravel(x).astype(float), tree(space), action)
    return numpy.concatenate(jax.tree.leaves(parts))


def member(space: Any, action: ArrayLike, batch_shape: tuple[int, ...] = ()) -> Action:
    """Returns `joined` actions in the tree, shape and type of their space."""
    if is_tree(space):
        parts, structure = jax.tree.flatten(tree(space))
        ends = np.cumsum([math.prod(x.shape) for x in parts])
        each = zip(parts, np.split(np.asarray(action), ends[:-1], axis=-1), strict=True)
        # The index makes a number of an array without axes, which no dict could look up.
        return jax.tree.unflatten(structure, [member(*x, batch_shape)[()] for x in each])
    action = np.reshape(action, batch_shape + space.shape)
    if not np.issubdtype(space.dtype, np.floating):
        return np.rint(action).astype(space.dtype)
    if space.dtype != np.float32:  # float32 may have rounded a bound outwards
        at_low, at_high = (action == x.astype(np.float32) for x in (space.low, space.high))
        action = np.where(at_low, space.low, np.where(at_high, space.high, action))
    return action.astype(space.dtype)


def any_action(space: spaces.Space, obs: Obs, info: Info, size: int) -> Action:
    """Returns an action for each of a batch. Of `Discrete` ones it is legal by any mask."""
    masks = obs[MASK] if isinstance(obs, dict) and MASK in obs else info.get(MASK)
    if masks is not None and isinstance(space, spaces.Discrete):
        return int(space.start) + np.stack(masks).argmax(1)
    space.seed(0)
    return member(space, np.stack([joined(space, space.sample())] * size), (size,))


def with_mask(obs: Obs, mask: object) -> Obs:
    """Returns an observation, or its space, with the leaf `action_mask`."""
    return {**(obs if hasattr(obs, "items") else {"observation": obs}), MASK: mask}


def space_with_mask(space: spaces.Space, shape: tuple[int, ...]) -> spaces.Dict:
    return spaces.Dict(with_mask(space, spaces.MultiBinary(shape)))


class MaskFromInfo(gymnasium.Wrapper):
    """Moves `info["action_mask"]`, as Taxi gives it, into the observation."""

    def __init__(self, env: gymnasium.Env, shape: tuple[int, ...]):
        super().__init__(env)
        self.observation_space = space_with_mask(env.observation_space, shape)
        self._everything = np.ones(shape, bool)  # for an ending, where no action follows

    def reset(self, **options: Any) -> tuple[Obs, Info]:
        obs, info = self.env.reset(**options)
        return with_mask(obs, info[MASK]), info

    def step(self, action: object) -> tuple:
        obs, *rest, info = self.env.step(action)
        if MASK not in info and not any(rest[1:]):
            raise InputError(
                f"a reset's info has {MASK!r}, and a step's lacks it; give it at every step, "
                "or play without it, by env.trees=false"
            )
        return with_mask(obs, info.get(MASK, self._everything)), *rest, info


def flat_mask(space: spaces.Space) -> Callable[[Obs], Obs] | None:
    """Returns what finds the mask in a flattened observation, if its `Dict` has one."""
    if not (isinstance(space, spaces.Dict) and MASK in space.spaces):
        return None
    sizes, own = [spaces.flatdim(x) for x in space.values()], space[MASK]
    at = list(space.spaces).index(MASK)
    part = slice(sum(sizes[:at]), sum(sizes[: at + 1]))
    return lambda obs: obs[part].reshape(own.shape or -1)


def stacked(trees: Sequence[Obs]) -> Obs:
    """Returns one tree, whose arrays have an axis more."""
    if isinstance(trees[0], np.ndarray):
        return np.array(trees)
    return jax.tree.map(lambda *x: np.array(x), *trees)


def rows(batch: Tree, chosen: np.ndarray) -> Tree:
    return jax.tree.map(lambda x: x[chosen], batch)


def replaced(batch: Tree, chosen: np.ndarray, new_rows: Tree) -> Tree:
    def put(x: np.ndarray, new: np.ndarray) -> np.ndarray:
        (x := x.copy())[chosen] = new
        return x

    return jax.tree.map(put, batch, new_rows)
