"""Whether work fits in a device's memory.

Shapes give a lower bound before anything compiles. Only the compiled program knows its temporaries.
"""

import os
from typing import Any

import jax

import jaxrl
from jaxrl.errors import InputError
from jaxrl.learning import stores

__all__: list[str] = []


def limit() -> float:
    """Returns the bytes that one device may use."""
    found = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    if found is None and hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / jax.local_device_count()
    return found or float("inf")


def of_tree(tree: Any) -> int:
    """Returns the bytes of a tree's arrays, or of their shapes."""
    return sum(x.size * x.dtype.itemsize for x in map(jax.typeof, jax.tree.leaves(tree)))


def of_program(compiled: Any) -> int:
    """Returns the bytes that a compiled program takes on each device while it runs."""
    if (sizes := compiled.memory_analysis()) is None:
        return 0
    own = sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + own


def sizes(agent: "jaxrl.Agent") -> str:
    """Returns the settings that the size of a run depends on, for a message."""
    kept = "".join(
        f"{x.name}.size={x.size:,}, " for x in stores.samplers(agent) if hasattr(x, "size")
    )
    return f"{kept}num_envs={agent.num_envs:,} and num_steps={agent.num_steps:,}"


def require(size: float, what: str) -> None:
    """Refuses a size that one device lacks room for."""
    if size > limit():
        raise InputError(
            f"{what} need at least {size / 1e9:,.1f} GB on a device, "
            f"which has {limit() / 1e9:.1f}; make the run smaller"
        )


def fitting(count: int, size: float) -> int:
    """Returns how many of `count` lanes fit, if together they take `size` bytes; at least 1."""
    return count if size <= limit() else max(1, int(0.9 * count * limit() / size))
