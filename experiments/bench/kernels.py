"""Compiles a function for a GPU, which need not be there, and counts the kernels that it launches.

A peer's Python uses this file too, so it needs nothing but JAX.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Costs = dict[str, float | str]

_H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "cuda_compute_capability": "{major: 9 feature_extension: ACCELERATED_FEATURES}",
}
_NO_KERNEL = re.compile(
    r"parameter|constant|tuple|get-tuple-element|bitcast|after-all|opt-barrier|.*-done"
)


@functools.cache
def card() -> jax.Device:
    """Returns this machine's GPU, or else an H100 that can only be compiled for."""
    if jax.default_backend() == "gpu":
        return jax.devices()[0]
    from jax._src import xla_bridge  # JAX's public way to a topology needs a GPU

    about = " ".join(f"{name}: {value}" for name, value in _H100.items())
    target = (
        f'gpu_device_info {{{about}}} platform_name: "CUDA" dnn_version_info {{major: 9 minor: 10}}'
        ' device_description_str: "NVIDIA H100 80GB HBM3"'
    )
    topology: Callable = xla_bridge._topology_factories["cuda"]
    return topology("", target_config=target, topology="1x1x1")._make_compile_only_devices()[0]


def mesh() -> jax.sharding.Mesh:
    return jax.sharding.Mesh(np.array([card()]), ("devices",))


def measure(function: Callable, *arguments: object, side: Callable = min) -> Costs:
    """Returns the `costs` of a call on the card, and its name. Only the arguments' shapes count."""
    where = jax.sharding.NamedSharding(mesh(), jax.sharding.PartitionSpec())
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where),
        jax.eval_shape(lambda *given: given, *arguments),
    )
    return costs(jax.jit(function).lower(*shapes).compile(), side) | {"card": card().device_kind}


def costs(compiled: Any, side: Callable = min) -> Costs:
    found = count(compiled.as_text(), side)
    megabytes = compiled.memory_analysis().temp_size_in_bytes / 2**20
    names = "launches", "branches", "all_reduces"
    return {name: found[name] for name in names} | {"temporary_mb": megabytes}


def count(text: str, side: Callable = min) -> Counter[str]:
    """Returns the `launches`, `branches` and `all_reduces` in the text of a compiled program.

    A loop counts once for each turn. A branch is a `cond`, which counts as its cheapest `side`, or
    a loop of unknown length, which counts as one turn.
    """

    def total(name: str) -> Counter[str]:
        found = Counter[str]()
        for _, operation, rest in bodies[name]:
            inner = [total(x) for x in called(operation, rest)]
            turns = re.search(r"known_trip_count\W+n\W+(\d+)", rest)
            if operation == "conditional":
                inner = [side(inner, key=lambda x: x["launches"]), Counter(branches=1)]
            elif operation == "while" and turns:
                inner = [Counter({k: int(turns[1]) * n for k, n in inner[0].items()})]
            elif operation == "while":
                inner.append(Counter(branches=1))
            elif not (inner or _NO_KERNEL.fullmatch(operation)):
                inner = [Counter(launches=1, all_reduces=int(operation.startswith("all-reduce")))]
            found = sum(inner, found)
        return found

    bodies = computations(text)
    return total("ENTRY")


def computations(text: str) -> dict[str, list[tuple[str, str, str]]]:
    """Returns each computation's instructions: the name, the operation, and what follows."""
    return {
        "ENTRY" if entry else name: re.findall(
            r"(?m)^ +(?:ROOT )?%(\S+) = .*? ([a-z-]+)\((.*)", body
        )
        for entry, name, body in re.findall(r"(?ms)^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text)
    }


def called(operation: str, rest: str) -> list[str]:
    """Returns the computations that an instruction of control flow runs."""
    field = {"while": "body", "call": "to_apply", "conditional": r"\w+_computations?"}.get(
        operation
    )
    lists = re.findall(rf"\b{field}=(\{{[^}}]*|\S+)", rest) if field else []
    return re.findall(r"%([\w.-]+)", " ".join(lists))
