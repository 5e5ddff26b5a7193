"""Whether work fits in the memory that this process may use, on a device and on the host.

Shapes give a lower bound before anything compiles. Only the compiled program knows its temporaries.
"""

import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import jax

from jaxrl.core.loop import Algorithm
from jaxrl.errors import InputError

_OWN, _CGROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")


def limit() -> float:
    """Returns the bytes that one device may use."""
    return _accelerators_limit() or host_limit() / jax.local_device_count()


def _accelerators_limit() -> int | None:
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def host_limit() -> float:
    """Returns the least of the machine's memory and the limits set for this process."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()]
    for kind, taken in ((resource.RLIMIT_AS, _reserved()), (resource.RLIMIT_DATA, 0)):  # ulimit
        if (allowed := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(max(allowed - taken, 1))
    return min(limits)


@functools.cache
def _reserved() -> int:
    """Returns the address space that libraries and threads took before the first run was made."""
    statm = _OWN / "statm"
    return int(statm.read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE") if statm.exists() else 0


def _cgroup_limits() -> Iterator[int]:
    """Yields those of the process's group and of each above it, as Slurm and containers set."""
    listing = _OWN / "cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers)  # v2, v1
        own = Path(group.lstrip("/"))
        for place in (own, *own.parents) if name else ():
            file = _CGROUPS / controllers / place / str(name)
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdecimal():
                yield int(text)


def of_tree(tree: object) -> int:
    """Returns the bytes of a tree's arrays, or of their shapes."""
    return sum(x.size * x.dtype.itemsize for x in map(jax.typeof, jax.tree.leaves(tree)))


def of_program(compiled: jax.stages.Compiled) -> int:
    """Returns the bytes that a compiled program takes on each device while it runs."""
    if (sizes := compiled.memory_analysis()) is None:
        return 0
    own = sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + own


def sizes(agent: Algorithm) -> str:
    """Returns the settings that the size of a run depends on, for a message."""
    buffer = agent.sampler
    kept = f"{buffer.name}.size={buffer.size:,}, " if buffer and hasattr(buffer, "size") else ""
    return f"{kept}num_envs={agent.num_envs:,} and num_steps={agent.num_steps:,}"


def require(size: float, what: str, on_host: float = 0) -> None:
    """Refuses a size that one device lacks room for, or the host with `on_host` bytes more."""
    for place, (needed, room) in _needs(size, on_host).items():
        if needed > room:
            raise InputError(
                f"{what} need at least {needed / 1e9:,.1f} GB on {place}, "
                f"where this process may use {room / 1e9:.1f}; make the run smaller"
            )


def fitting(count: int, size: float, on_host: float = 0) -> int:
    """Returns how many of `count` runs fit, if together they take those bytes; at least 1."""
    load = max(needed / room for needed, room in _needs(size, on_host).values())
    return count if load <= 1 else max(1, int(0.9 * count / load))


def _needs(size: float, on_host: float) -> dict[str, tuple[float, float]]:
    """Returns the bytes that are needed and those that there are. CPU devices share the host's."""
    shared = 0 if _accelerators_limit() else size * jax.local_device_count()
    return {"a device": (size, limit()), "the host": (shared + on_host, host_limit())}
