"""Flax networks. All take time-major batches, `[T, B, ...]`."""

from jaxrl.networks.actor_critic import ActorCritic, Output
from jaxrl.networks.encoders import MLP, Conv

__all__ = ["MLP", "ActorCritic", "Conv", "Output"]
