"""Brings a number for each sampled step from a loss back to the replay buffer.

The numbers travel through an update as one more memory, so that no updater need know of them.
"""

from jax import Array

from jaxrl.types import Memory, Metrics

IMPORTANCE = "importance"  # in a sample's `info`: each step's weight. It asks for the priorities
SLOT = ".priority"  # among the memories, as `[T, groups, minibatches]`. No stage has such a name


def take(metrics: Metrics, memory: dict[str, Memory], step: Array) -> tuple[Metrics, Array]:
    """Returns the metrics without their `priority`, and all minibatches' priorities with it."""
    rest, so_far = dict(metrics), memory[SLOT]
    return rest, so_far.at[:, :, step % so_far.shape[2]].set(rest.pop("priority"))
