"""Joins the processes of one command, by `jax.distributed`."""

import os
import re
import traceback
from pathlib import Path

import jax
from jax._src.clusters import ClusterEnv

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Training

JOIN_SECONDS = 300  # how long the first process to start waits for the last
SILENCE_SECONDS = 30  # after which a process counts as dead, and the others end


def join(config: Training) -> None:
    """Joins the other processes, if the config has any. It must come before any array is made."""
    if not (config.distributed or config.coordinator) or jax.distributed.is_initialized():
        return
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        address = config.coordinator or os.getenv("JAX_COORDINATOR_ADDRESS") or _found_address()
        jax.distributed.initialize(
            address,
            config.num_processes,
            config.process_id,
            local_device_ids=_own_gpus(config),
            # JAX's own choice is every interface, even for a coordinator on the loopback.
            coordinator_bind_address=os.getenv("JAX_COORDINATOR_BIND_ADDRESS", address),
            initialization_timeout=JOIN_SECONDS,
            heartbeat_timeout_seconds=SILENCE_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            f"--distributed: JAX found no cluster ({error}) "
            "Give --coordinator, --num-processes and --process-id"
        ) from error


def _found_address() -> str | None:
    """Returns where the cluster has its process 0. JAX tells this only privately."""
    found = ClusterEnv.auto_detect_unset_distributed_params(
        None, None, None, None, None, JOIN_SECONDS
    )
    return found[0]


def _own_gpus(config: Training) -> list[int] | None:
    """Returns this process's share of its host's GPUs, or `None` to leave the choice to JAX."""
    visible, present = os.getenv("CUDA_VISIBLE_DEVICES"), _gpus_present()
    gpus = list(range(present if visible is None else len(re.findall(r"[^, ]+", visible))))
    if not gpus or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    place, count = _neighbours(config)
    if "SLURM_LOCALID" not in os.environ and count and count * len(gpus) <= present:
        return gpus  # each process was shown its own
    if count is None or count > len(gpus):  # they may share a GPU, so none takes most of its memory
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        return None if count is None else [place % len(gpus)]
    share = len(gpus) // count
    return gpus[place * share : (place + 1) * share]


def _gpus_present() -> int:
    return len(list(Path("/dev").glob("nvidia[0-9]*")))


def _neighbours(config: Training) -> tuple[int, int | None]:
    """Returns this process's place among those that see the same GPUs, and any known count."""
    if (config.coordinator or "").startswith(("127.", "localhost:", "[::1]:")):
        return config.process_id or 0, config.num_processes
    if "SLURM_STEP_TASKS_PER_NODE" not in os.environ:
        return 0, None
    if {"SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND"} & set(os.environ):  # each is shown only its own
        return 0, 1
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])  # 4(x2),1
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    return int(os.environ["SLURM_LOCALID"]), by_node[int(os.environ["SLURM_NODEID"])]


def explain(error: Exception) -> str:
    """Returns what to say of an error in one of several processes."""
    if not any(word in str(error).lower() for word in ("gloo", "nccl", "coordination", "barrier")):
        return "".join(traceback.format_exception(error))
    cause = str(error).partition("\n")[0][-200:]
    return f"lost touch with another process ({cause}); start them all again with --resume"
