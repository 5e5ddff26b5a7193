"""The study's networks, which begin as PyTorch's do: the fit to its table rests on that."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxrl import setting
from jaxrl.distributions import Categorical
from jaxrl.envs.maze.environment import MIN_WIDTH
from jaxrl.envs.maze.layout import ACTIONS
from jaxrl.networks import Output, recur

__all__: list[str] = []


class Walker(nn.Module):
    """A dense layer, a GRU, and linear heads for the four logits and the value."""

    hidden: int = setting(32, 1, 4096)
    gru: int = setting(256, 1, 4096)

    @nn.nowrap
    def initial_carry(self, size: int) -> Array:
        return jnp.zeros((size, self.gru))

    @nn.compact
    def __call__(
        self, carry: Array, obs: Array, first: Array, train: bool = False
    ) -> tuple[Array, Output]:
        driven = _linear(nn.elu(_linear(obs, self.hidden, MIN_WIDTH)), 3 * self.gru, self.gru)
        weights = self.param("recurrent", _uniform(self.gru), (self.gru, 3 * self.gru))
        bias = self.param("bias", _uniform(self.gru), (3 * self.gru,))
        states = recur(weights, jnp.broadcast_to(bias, driven.shape), carry, driven, first)
        heads = _linear(states, len(ACTIONS) + 1)
        return states, Output(Categorical(heads[..., :-1]), heads[..., -1], states)


class Features(nn.Module):
    """The ICM's φ: dense layers with ELU, and then a linear one."""

    hidden: tuple[int, ...] = setting((128, 128, 128), 1, 4096)
    size: int = setting(128, 1, 4096)

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        x, fan_in = obs, MIN_WIDTH
        for width in self.hidden:
            x, fan_in = nn.elu(_linear(x, width, fan_in)), width
        return _linear(x, self.size, fan_in)


class LinearDynamics(nn.Module):
    """Forward and inverse models with no activation. The action goes in as one number."""

    encoder: nn.Module
    width: int
    detach_target: bool

    @nn.compact
    def __call__(self, obs: Array, action: Array, next_obs: Array) -> tuple[Array, Array, Array]:
        features, next_features = self.encoder(jnp.stack([obs, next_obs]))
        number = action.argmax(-1, keepdims=True)

        def model(other: Array, size: int) -> Array:
            return _linear(_linear(jnp.concatenate([features, other], -1), self.width), size)

        target = jax.lax.stop_gradient(next_features) if self.detach_target else next_features
        return model(number, features.shape[-1]), target, model(next_features, len(ACTIONS))


def _linear(x: Array, width: int, fan_in: int | None = None) -> Array:
    draw = _uniform(fan_in or x.shape[-1])
    return nn.Dense(width, kernel_init=draw, bias_init=draw)(x)


def _uniform(fan_in: int) -> Any:
    def draw(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -1, 1) / math.sqrt(fan_in)

    return draw
