"""Encoders of pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxrl.errors import InputError
from jaxrl.fast.matmul import convolve
from jaxrl.networks.mlp import (
    MLP,
    NORM_HELP,
    Activation,
    Norm,
    activate,
    biased,
    features_last,
    floats,
)
from jaxrl.settings import setting
from jaxrl.types import Params

_AUTO = ContextVar("auto", default=True)


class Conv(nn.Module):
    """Encodes pictures by convolutions, then dense layers. `layout` says where any channels are.

    With "auto" they are first if that axis is the shortest, and is at most 4 or the others are
    equal, as in Gymnasium's stack of frames, (4, 84, 84).
    """

    channels: tuple[int, ...] = setting((16,), 1, help="filters in each convolution, for pictures")
    kernel: int = setting(3, 1, unit="pixels", help="the side of a filter")
    stride: int = setting(1, 1, unit="pixels", help="the stride of a filter")
    hidden: tuple[int, ...] = setting((64,), 1, help="units in each dense layer")
    activation: Activation = setting("relu", help="tanh, relu, elu or silu")
    layout: Literal["auto", "first", "last"] = setting(
        "auto", help="where a picture has its channels: auto, first or last"
    )
    norm: Norm = setting("none", help=NORM_HELP)

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        pictures = self.pictures(obs, self.get_variable("params", "Conv_0"))
        x = jax.lax.collapse(pictures.transpose(4, 2, 3, 1, 0), 3, 5)
        for index, filters in enumerate(self._filters(*x.shape[1:3])):
            x = Filters(*filters, name=f"Conv_{index}")(x)
            x = activate(x, self.activation, self.norm, train)
        x = features_last(jax.lax.collapse(jnp.moveaxis(x, 0, 2), 0, 3), obs.shape[:2])
        return MLP(self.hidden, self.activation, norm=self.norm)(x, train)

    @nn.nowrap
    def pictures(self, obs: Array, stored: Params | None) -> Array:
        """Returns `[T, B, height, width, channels]`. `stored` is any first convolution's."""
        obs = floats(self, obs)
        if obs.ndim not in (4, 5):
            raise InputError(
                "a convolutional network needs observations shaped (height, width) or "
                f"(height, width, channels), not {obs.shape[2:]}; use the MLP"
            )
        if obs.ndim == 5 and self._channels_first(stored, *obs.shape[2:]):
            obs = jnp.moveaxis(obs, 2, -1)
        return obs.reshape(*obs.shape[:4], -1)

    @nn.nowrap
    def _filters(self, height: int, width: int) -> list[tuple[int, int, int, str]]:
        """Returns each convolution's channels, side, stride and padding."""
        return [(count, self.kernel, self.stride, "SAME") for count in self.channels]

    @nn.nowrap
    def _channels_first(self, stored: Params | None, first: int, *others: int) -> bool:
        if self.layout != "auto" or not _AUTO.get():
            return self.layout == "first"
        if stored is not None and stored["kernel"].shape[2] != first:  # trained with them last
            return False
        return first < min(others) and (first <= 4 or others[0] == others[1])


class Nature(Conv):
    """The Atari network of Mnih et al. 2015. Each of its three convolutions has its own shape."""

    channels: tuple[int, ...] = setting((32, 64, 64), 1)
    kernel: tuple[int, ...] = setting((8, 4, 3), 1)  # type: ignore[assignment]
    stride: tuple[int, ...] = setting((4, 2, 1), 1)  # type: ignore[assignment]
    hidden: tuple[int, ...] = setting((512,), 1)

    @nn.nowrap
    def _filters(self, height: int, width: int) -> list[tuple[int, int, int, str]]:
        if not len(self.channels) == len(self.kernel) == len(self.stride):
            raise InputError("the Nature network needs as many channels, kernels and strides")
        left = min(height, width)
        for side, stride in zip(self.kernel, self.stride, strict=True):
            left = (left - side) // stride + 1
        if left < 1:
            raise InputError(f"{height} × {width} is too small for the Nature network; use conv")
        return [(*x, "VALID") for x in zip(self.channels, self.kernel, self.stride, strict=True)]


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
        return biased(convolve(kernel, x.astype(kernel.dtype), self.stride, self.padding), bias)


@contextmanager
def channels_last() -> Iterator[None]:
    """Has every `Conv` that is traced take "auto" for "last", however deep in a user's module."""
    token = _AUTO.set(False)
    try:
        yield
    finally:
        _AUTO.reset(token)
