"""The study's networks. They begin as PyTorch's do; the fit to the published table rests on that.

A layer is one matrix, whose last row is its bias: with so few steps in a rollout, the time goes by
the number of arrays as much as by their size.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from jaxrl import setting
from jaxrl.distributions import Categorical
from jaxrl.envs.maze.environment import MIN_WIDTH
from jaxrl.envs.maze.layout import ACTIONS
from jaxrl.fast.recurrence import recur
from jaxrl.networks import Output

Shape = tuple[int, ...]


class Walker(nn.Module):
    """A dense layer, a GRU, and linear heads for the four logits and the value."""

    hidden: int = setting(32, 1, 4096, help="units in each dense layer")
    gru: int = setting(256, 1, 4096, help="units in the GRU")

    @nn.nowrap
    def initial_carry(self, size: int) -> Array:
        return jnp.zeros((size, self.gru))

    @nn.compact
    def __call__(
        self, carry: Array, obs: Array, first: Array, train: bool = False
    ) -> tuple[Array, Output]:
        gates, outputs = 3 * self.gru, len(ACTIONS) + 1
        shapes: list[Shape] = [(obs.shape[-1] + 1, self.hidden), (self.hidden + 1, gates)]
        shapes += [(self.gru, gates), (gates,), (self.gru + 1, outputs)]
        dense, driving, recurrent, bias, heads = self.param(
            "layers", _uniform, shapes, [MIN_WIDTH, *[self.gru] * 4]
        )
        states = recur(recurrent, bias, carry, _layer(nn.elu(_layer(obs, dense)), driving), first)
        found = _layer(states, heads)
        return states, Output(Categorical(found[..., :-1]), found[..., -1], states)


class Features(nn.Module):
    """The ICM's φ: dense layers with ELU, and then a linear one."""

    hidden: tuple[int, ...] = setting((128, 128, 128), 1, 4096, help="units in each dense layer")
    size: int = setting(128, 1, 4096, help="features")

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shapes = [(a + 1, b) for a, b in itertools.pairwise((x.shape[-1], *self.hidden, self.size))]
        *layers, last = self.param("layers", _uniform, shapes, [MIN_WIDTH, *self.hidden])
        for weights in layers:
            x = nn.elu(_layer(x, weights))
        return _layer(x, last)


class LinearDynamics(nn.Module):
    """Forward and inverse models with no activation. The action goes in as one number."""

    encoder: nn.Module
    width: int
    detach_target: bool

    @nn.compact
    def __call__(self, obs: Array, action: Array, next_obs: Array) -> tuple[Array, Array, Array]:
        # A rollout lies within one round, so each step begins where the one before it ended.
        encoded = self.encoder(jnp.concatenate([obs[:1], next_obs]))
        features, next_features, size = encoded[:-1], encoded[1:], encoded.shape[-1]
        layers = [(size + 1, self.width), (self.width, size)]
        layers += [(2 * size, self.width), (self.width, len(ACTIONS))]
        forward, forward_head, inverse, inverse_head = self.param(
            "layers", _uniform, [(a + 1, b) for a, b in layers], [a for a, _ in layers]
        )
        taken = jnp.concatenate([features, action.argmax(-1, keepdims=True)], -1)
        predicted = _layer(_layer(taken, forward), forward_head)
        # With only four outputs, it is cheaper to multiply the two layers first.
        both = jnp.concatenate([features, next_features], -1)
        guess = _layer(both, inverse @ inverse_head[:-1]) + inverse_head[-1]
        target = jax.lax.stop_gradient(next_features) if self.detach_target else next_features
        return predicted, target, guess


def _uniform(key: Array, shapes: list[Shape], fan_ins: list[int]) -> list[Array]:
    """Returns arrays drawn from ±1/√fan-in."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = jnp.split(jax.random.uniform(key, (ends[-1],), minval=-1), ends[:-1])
    return [x.reshape(s) / math.sqrt(n) for x, s, n in zip(parts, shapes, fan_ins, strict=True)]


def _layer(x: Array, weights: Array) -> Array:
    return _product(jnp.concatenate([x, jnp.ones_like(x[..., :1])], -1), weights)


@jax.custom_vjp
def _product(x: Array, weights: Array) -> Array:
    """Returns `x @ weights`. The rows are few, so its gradient transposes them, not the weights."""
    return x @ weights


def _product_backward(kept: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    (x, weights), rows = kept, cotangent.reshape(-1, cotangent.shape[-1])
    columns, by_columns = jax.lax.optimization_barrier((x.reshape(len(rows), -1).T, rows.T))
    return (weights @ by_columns).T.reshape(x.shape), columns @ rows


_product.defvjp(lambda x, weights: (x @ weights, (x, weights)), _product_backward)
