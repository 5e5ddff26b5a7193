"""What each array of an observation is, and so how a network gets it.

Numbers become floats, and are normalized. Codes stay whole numbers, counted from 0. Flags, and the
mask of legal actions, stay as they are.
"""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl import spaces
from jaxrl.learning.masks import MASK
from jaxrl.learning.normalization import Moments
from jaxrl.utils import leaf_name, named_leaves

__all__: list[str] = []

MOST_CODES = 64  # values of a whole-numbered `Box`; one with more holds numbers, such as pixels


@dataclasses.dataclass(frozen=True)
class Codes:
    sizes: tuple[int, ...]  # the values of each channel on the last axis, or one size for all
    start: Any = dataclasses.field(default=0, compare=False)


def is_array(obs: Any) -> bool:
    return hasattr(obs, "shape")


def codes(env: Any, env_params: Any, obs: Any) -> dict[str, Codes]:
    """Returns the leaves that hold codes, by name. A lone array's name is ""."""
    whole = [name for name, x in named_leaves(obs).items() if jnp.issubdtype(x.dtype, jnp.integer)]
    space = _space(env, env_params) if whole else None
    if is_array(obs) and not isinstance(space, spaces.MultiDiscrete):
        return {}  # as stored agents have it
    own = dict(_leaf_spaces(space))
    found = {name: _codes_of(own.get(name)) for name in whole if name != MASK}
    return {name: x for name, x in found.items() if x}


def cast(env: Any, env_params: Any, obs: Any) -> Any:
    """Returns observations `[T, B, ...]` in the types that a network gets."""
    coded = codes(env, env_params, obs)
    if is_array(obs) and not coded:
        if obs.ndim == 2 and jnp.issubdtype(obs.dtype, jnp.integer):
            space = env.observation_space(env_params)
            if spaces.is_discrete(space):
                return jax.nn.one_hot(obs - spaces.first_value(space), space.n, dtype=jnp.float32)
        return obs.astype(jnp.float32)

    def leaf(name: str, x: Array) -> Array:
        if name in coded:
            return x.astype(jnp.int32) - coded[name].start
        is_flag = x.dtype == bool or name.partition("/")[0] == MASK
        return x.astype(bool if is_flag else jnp.float32)

    return _map(leaf, obs)


class LeafMoments(struct.PyTreeNode):
    """The `Moments` of those leaves of a tree that hold numbers, by name."""

    count: Array
    leaves: dict[str, Moments]

    def observe(self, obs: Any, valid: Array) -> Self:
        named = named_leaves(obs)
        moved = {name: x.observe(named[name], valid) for name, x in self.leaves.items()}
        return type(self)(self.count + jnp.sum(valid, dtype=jnp.float32), moved)

    def standardize(self, obs: Any) -> Any:
        own = self.leaves
        return _map(lambda name, x: own[name].standardize(x) if name in own else x, obs)


def first_moments(inputs: Any, guess: bool) -> Moments | LeafMoments:
    """Returns those for what `cast` has made of the first observations, `[1, B, ...]`."""
    found = {
        name: Moments.guess(x[0]) if guess else Moments.empty(x.shape[2:])
        for name, x in named_leaves(inputs).items()
        if x.dtype == jnp.float32
    }
    return found[""] if is_array(inputs) and found else LeafMoments(jnp.float32(0), found)


def _map(function: Callable[[str, Array], Array], obs: Any) -> Any:
    return jax.tree.map_with_path(lambda path, x: function(leaf_name(path), x), obs)


def _space(env: Any, env_params: Any) -> Any:
    """An environment need not have one, nor one that can be made from traced parameters."""
    unknown = AttributeError, NotImplementedError, TypeError
    with suppress(*unknown), jax.ensure_compile_time_eval():
        return env.observation_space(env_params)
    return None


def _leaf_spaces(space: Any, path: tuple[str, ...] = ()) -> Any:
    parts = getattr(space, "spaces", space)
    if isinstance(parts, Mapping | tuple | list):
        for name, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
            yield from _leaf_spaces(part, (*path, str(name)))
    else:
        yield "/".join(path), space


def _codes_of(space: Any) -> Codes | None:
    if hasattr(space, "nvec"):
        sizes, start = space.nvec, getattr(space, "start", 0)
    elif spaces.is_binary(space):
        return None
    elif spaces.is_discrete(space):
        sizes, start = space.n, spaces.first_value(space)
    elif hasattr(space, "low") and not any(
        isinstance(x, jax.core.Tracer) for x in (space.low, space.high)
    ):
        sizes = np.asarray(space.high, float) - np.asarray(space.low, float) + 1
        if not sizes.max() <= MOST_CODES:
            return None
        start = np.asarray(space.low, np.int32)
    else:
        return None
    sizes = np.atleast_1d(np.asarray(sizes, int))
    channels = sizes.reshape(-1, sizes.shape[-1]).max(0).tolist()
    return Codes(tuple(channels if len(set(channels)) > 1 else channels[:1]), start)
