"""Flax networks. All take time-major batches, `[T, B, ...]`."""

from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.conv import Conv, Nature
from jaxrl.networks.foreign import NNX, Equinox
from jaxrl.networks.mlp import MLP
from jaxrl.networks.off_policy import Actor, Critic, QNetwork
from jaxrl.networks.protocol import Output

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
