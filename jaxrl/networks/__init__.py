"""Flax networks. All take time-major batches, `[T, B, ...]`."""

from jaxrl.networks.actor_critic import ActorCritic, Output
from jaxrl.networks.encoders import MLP, Conv, Nature
from jaxrl.networks.foreign import NNX, Equinox

__all__ = ["MLP", "NNX", "ActorCritic", "Conv", "Equinox", "Nature", "Output"]
