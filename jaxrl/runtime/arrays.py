"""A tree as its arrays by dotted name, which is how it is stored."""

from collections.abc import Mapping

import jax
import numpy as np
from jax import Array

from jaxrl.utils import is_key

Arrays = Mapping[str, Array | np.ndarray]


def of(tree: object) -> dict[str, Array | np.ndarray]:
    """Returns the leaves by name, as Orbax takes them: no typed keys, and no empty arrays."""
    return {
        name(where): jax.random.key_data(x) if is_key(x) else x
        for where, x in jax.tree.leaves_with_path(tree)
        if np.size(x)
    }


def name(where: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(where, simple=True, separator=".")


def misfit(saved: Arrays, wanted: Arrays) -> str | None:
    """Returns the first difference in names or shapes, if there is any."""
    for key in sorted({*saved, *wanted}):
        shapes = [tuple(tree[key].shape) if key in tree else "absent" for tree in (saved, wanted)]
        if shapes[0] != shapes[1]:
            return f"{key} is {shapes[0]} there, {shapes[1]} here"
    return None
