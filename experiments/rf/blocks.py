"""Runs one function on many starts, with a single compiled program however many there are."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax.stages import Wrapped

from jaxrl.envs.pulse import Problem
from jaxrl.runtime import capacity
from jaxrl.types import Tree
from jaxrl.utils import cores


def width(
    function: Wrapped, problem: Problem, stack: Tree, device: jax.Device, *shared: object
) -> int:
    """Returns the starts in a block of the jitted `function(problem, block, *shared)`.

    On a CPU a few fit in the cache, and cores share blocks. An accelerator takes what it can hold.
    """
    count = len(jax.tree.leaves(stack)[0])
    size = 4 if device.platform == "cpu" else min(max(count, 4), 256)
    while True:
        block = jax.device_put(take(stack, np.zeros(size, int)), device)
        needed = capacity.of_program(function.lower(problem, block, *shared).compile())
        if size == (fewer := capacity.fitting(size, needed)):
            capacity.require(needed, "the problem's grids")
            return size
        size = fewer


def each(
    function: Callable[..., Tree], stack: Tree, device: jax.Device, size: int, *shared: object
) -> Tree:
    """Returns `function(block, *shared)` for blocks of `size` starts, joined again in NumPy."""
    count = len(jax.tree.leaves(stack)[0])

    def run(start: int) -> Tree:
        block = take(stack, np.minimum(np.arange(start, start + size), count - 1))
        return jax.device_get(function(jax.device_put(block, device), *shared))

    blocks = [run(0)]  # alone, so that only one thread compiles
    with ThreadPoolExecutor(cores() if device.platform == "cpu" else 1) as pool:
        blocks += pool.map(run, range(size, count, size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *blocks)


def take(stack: Tree, chosen: np.ndarray | slice | int) -> Tree:
    return jax.tree.map(lambda x: x[chosen], stack)
