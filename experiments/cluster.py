"""Joins the processes of one command, by `jax.distributed`."""

import traceback

import jax

from jaxrl.errors import InputError
from jaxrl.experiments.configs.shared import Training

__all__: list[str] = []

JOIN_SECONDS = 300  # how long the first process to start waits for the last
SILENCE_SECONDS = 30  # after which a process counts as dead, and the others end


def join(config: Training) -> None:
    """Joins the other processes, if the config has any. It must come before any array is made."""
    if not (config.distributed or config.coordinator) or jax.distributed.is_initialized():
        return
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(
            config.coordinator,
            config.num_processes,
            config.process_id,
            initialization_timeout=JOIN_SECONDS,
            heartbeat_timeout_seconds=SILENCE_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            f"--distributed: JAX found no cluster ({error}) "
            "Give --coordinator, --num-processes and --process-id"
        ) from error


def explain(error: Exception) -> str:
    """Returns what to say of an error in one of several processes."""
    if not any(word in str(error).lower() for word in ("gloo", "nccl", "coordination", "barrier")):
        return "".join(traceback.format_exception(error))
    cause = str(error).partition("\n")[0][-200:]
    return f"lost touch with another process ({cause}); start them all again with --resume"
