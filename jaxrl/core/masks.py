"""The legal actions of each step, as the environment gives them."""

from collections.abc import Mapping
from typing import Any, TypeAlias, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import spaces
from jaxrl.distributions import Distribution, pad_choices
from jaxrl.errors import InputError
from jaxrl.spaces import Space
from jaxrl.types import Obs
from jaxrl.utils import named_leaves

MASK = "action_mask"
Mask: TypeAlias = Any  # an array, or for a tree of actions a dict of them


def of(env: object, space: Space, obs: Obs) -> Mask | None:
    """Returns the mask for observations `[T, B, ...]`, shaped as the logits, if there is one.

    It is the environment's `mask_of(obs)`, or else the leaf `action_mask`. A `Box` has none.
    For a tree of actions it holds a mask for any of the parts, which come back by their names.
    """
    if mask_of := getattr(env, "mask_of", None):
        mask = jax.vmap(jax.vmap(mask_of))(obs)
    else:
        mask = obs.get(MASK) if isinstance(obs, Mapping) else getattr(obs, MASK, None)
    if mask is None or spaces.is_box(space):
        return None
    if not spaces.is_tree(space):
        return _shaped(space, mask)
    parts = {k: x for k, x in named_leaves(spaces.tree(space)).items() if not spaces.is_box(x)}
    given = named_leaves(mask)
    if not given.keys() <= parts.keys():
        raise InputError(
            f"the {MASK} holds {', '.join(given) or 'one array'}; for a tree of actions it must "
            f"be the like tree, with any of: {', '.join(parts)}"
        )
    return {name: _shaped(cast(Space, parts[name]), x) for name, x in given.items()}


def _shaped(space: Space, mask: Array) -> Array:
    sizes = spaces.choices(space)
    if isinstance(mask, tuple | list):  # Gymnasium's form, a mask for each choice
        mask = jnp.concatenate(mask, axis=-1)
    mask, steps, shape = mask.astype(bool), mask.shape[:2], mask.shape[2:]
    wanted: list[tuple] = [(spaces.action_size(space),)]
    if not sizes and shape in wanted:
        return mask
    if spaces.is_binary(space) and shape == tuple(space.shape):  # the bits that may be set
        return jnp.stack([jnp.ones_like(mask), mask], axis=-1).reshape(*steps, -1, 2)
    if sizes and shape in wanted:
        return pad_choices(mask, sizes, False)
    wanted += [(*space.shape, max(sizes))] if sizes else []
    if shape not in wanted:
        raise InputError(
            f"the {MASK} has shape {shape}; for {space} it must be {' or '.join(map(str, wanted))}"
        )
    return mask.reshape(*steps, len(sizes), -1)


def apply(dist: Distribution, mask: Mask) -> Distribution:
    if not hasattr(dist, "masked"):
        raise InputError(
            f"an {MASK} needs a method masked(mask), which {type(dist).__name__} lacks"
        )
    return dist.masked(mask)
