"""Flax networks. All take time-major batches, `[T, B, ...]`."""

from jaxrl.networks.actor_critic import ActorCritic, Output
from jaxrl.networks.encoders import MLP, Conv, Nature
from jaxrl.networks.foreign import NNX, Equinox
from jaxrl.networks.off_policy import Actor, Critic, QNetwork

__all__ = [
    "MLP",
    "NNX",
    "Actor",
    "ActorCritic",
    "Conv",
    "Critic",
    "Equinox",
    "Nature",
    "Output",
    "QNetwork",
]
