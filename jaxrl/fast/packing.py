"""Scans that keep many small arrays as one.

An accelerator launches a kernel for each array that a step writes, and with small arrays the
launches are all the time that there is. Joined, they are written by one kernel; and taking them
apart again is free, as XLA fuses a slice into whatever reads it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

__all__: list[str] = []

SMALL = 2**13  # a larger array is better updated in place than joined
NARROW = 16  # the same, in numbers for each environment
UNROLL = 4
_JOINED = (np.dtype(np.float32), np.dtype(bool))


def pack(tree: Any, limit: int = SMALL, shared: int = 0) -> tuple[Any, Callable[[Any], Any]]:
    """Returns `(floats, rest)`, a tree's small floats and flags as one array; and the way back.

    All leaves have their first `shared` axes in common, which come last in `floats`. The function
    back keeps any axes that a scan has put in front.
    """
    leaves, structure = jax.tree.flatten(tree)
    types = [jax.typeof(x) for x in leaves]
    sizes = {i: math.prod(x.shape[shared:]) for i, x in enumerate(types) if x.dtype in _JOINED}
    sizes = {i: size for i, size in sizes.items() if 0 < size <= limit}

    def unpack(packed: Any) -> Any:
        floats, found = packed[0], dict(packed[1])
        if sizes:
            axis, ends = floats.ndim - 1 - shared, np.cumsum(list(sizes.values()))
            for i, part in zip(sizes, jnp.split(floats, ends[:-1], axis), strict=True):
                shape = (*part.shape[:axis], *types[i].shape)
                found[i] = jnp.moveaxis(part, axis, -1).reshape(shape).astype(types[i].dtype)
        return jax.tree.unflatten(structure, [found[i] for i in range(len(leaves))])

    flat = (jnp.reshape(leaves[i], (*types[i].shape[:shared], size)) for i, size in sizes.items())
    rows = [jnp.moveaxis(x, -1, 0).astype(jnp.float32) for x in flat]
    rest = {i: x for i, x in enumerate(leaves) if i not in sizes}
    return (jnp.concatenate(rows) if rows else None, rest), unpack


def scan(
    step: Callable, carry: Any, xs: Any, *, reverse: bool = False, unroll: int = UNROLL
) -> Any:
    """Returns `lax.scan`'s result. An accelerator takes `unroll` steps in each turn of the loop.

    That spares it the counter, and the copies of a carry that is read while it is overwritten.
    A CPU gains nothing by it, and would only compile for longer.
    """
    rolled = partial(jax.lax.scan, step, reverse=reverse)
    return jax.lax.platform_dependent(carry, xs, cpu=rolled, default=partial(rolled, unroll=unroll))


def record(step: Callable, carry: Any, xs: Any) -> Any:
    """Returns `scan`'s result, for a step that gives `(carry, (joined, apart))`, all `[B, ...]`.

    The outputs in `joined` are written as one row. Those in `apart` are not, so that XLA can drop
    any that no one reads.
    """
    unpacks = []

    def packed_step(carry: Any, x: Any) -> Any:
        carry, (joined, apart) = step(carry, x)
        row, unpack = pack(joined, NARROW, shared=1)
        unpacks.append(unpack)
        return carry, (row, apart)

    carry, (rows, apart) = scan(packed_step, carry, xs)
    return carry, (unpacks[-1](rows), apart)
