"""The layers of our networks. Most take their features first, as `matmul.project` explains."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxrl.fast.matmul import convolve, project
from jaxrl.fast.recurrence import accumulate, recur

__all__: list[str] = []


class Dense(nn.Module):
    """A layer on `[inputs, N]`, whose initial outputs are `gain` times as large as its inputs."""

    width: int
    gain: float = math.sqrt(2)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", _scaled(self.gain), (len(x), self.width), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        return _biased(project(kernel, x.astype(kernel.dtype)), bias)


class Filters(nn.Module):
    """A convolution on `[channels, height, width, N]`, padded as Flax's is."""

    width: int
    side: int
    stride: int
    padding: str = "SAME"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.side, self.side, len(x), self.width)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        return _biased(convolve(kernel, x.astype(kernel.dtype), self.stride, self.padding), bias)


def dense(width: int, gain: float = math.sqrt(2), name: str | None = None) -> Callable:
    """Returns a `Dense` for features that come last. XLA cancels the turns between two layers."""
    return lambda x: features_last(Dense(width, gain, name=name)(features_first(x)), x.shape[:-1])


class GRU(nn.Module):
    """A gated recurrent layer (Cho et al. 2014) that forgets everything where `first` is set."""

    width: int

    @nn.compact
    def __call__(self, carry: Array, x: Array, first: Array) -> Array:
        """Returns the state after each step, `[T, B, width]`."""
        weights = self.param(
            "recurrent", nn.initializers.orthogonal(), (self.width, 3 * self.width)
        )
        # The inputs' share needs no state, so it is one product for all steps.
        driven = nn.Dense(3 * self.width, kernel_init=_scaled(1.0))(x)
        return recur(weights, None, carry, driven, first)


class MinGRU(nn.Module):
    """h = (1 − z)·h + z·h̃, where z and h̃ follow from the input alone (Feng et al. 2024).

    So all steps are computed at once. It forgets everything where `first` is set.
    """

    width: int

    @nn.compact
    def __call__(self, carry: Array, x: Array, first: Array) -> Array:
        """Returns the state after each step, `[T, B, width]`."""
        both = Dense(2 * self.width, 1.0)(features_first(x))
        gate, new = jnp.split(both.reshape(-1, *first.T.shape), 2)
        gate = jax.nn.sigmoid(gate)
        return accumulate(jnp.where(first.T, 0, 1 - gate), gate * new, carry.T, axis=2).T


def features_first(x: Array) -> Array:
    """Returns `[F, B · T]`. With B before T, each device's environments stay with it."""
    return x.T.reshape(x.shape[-1], -1)


def features_last(x: Array, steps: tuple[int, ...]) -> Array:
    """Returns `[T, B, F]`, given `steps` as `(T, B)`."""
    return x.reshape(len(x), *steps[::-1]).T


def _scaled(gain: float) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(gain**2, "fan_in", "uniform")


def _biased(y: Array, bias: Array) -> Array:
    """It is added in float32, so that its gradient is summed in float32."""
    return (y + bias.astype(jnp.float32).reshape(-1, *[1] * (y.ndim - 1))).astype(y.dtype)
