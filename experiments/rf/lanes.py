"""Runs one function on many starts, with a single compiled program however many there are."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxrl.utils import Tree, cores

__all__: list[str] = []


def width(count: int, device: jax.Device) -> int:
    """Returns the lanes in a block. On a CPU a few fit in the cache, and cores share blocks."""
    return 4 if device.platform == "cpu" else min(max(count, 4), 256)


def each(
    function: Callable[..., Tree], lanes: Tree, device: jax.Device, size: int, *shared: Any
) -> Tree:
    """Returns `function(block, *shared)` for blocks of `size` lanes, joined again in NumPy."""
    count = len(jax.tree.leaves(lanes)[0])

    def run(start: int) -> Tree:
        block = take(lanes, np.minimum(np.arange(start, start + size), count - 1))
        return jax.device_get(function(jax.device_put(block, device), *shared))

    blocks = [run(0)]  # alone, so that only one thread compiles
    with ThreadPoolExecutor(cores() if device.platform == "cpu" else 1) as pool:
        blocks += pool.map(run, range(size, count, size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *blocks)


def take(lanes: Tree, chosen: Any) -> Tree:
    return jax.tree.map(lambda x: x[chosen], lanes)
