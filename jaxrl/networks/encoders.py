"""Encoders: observations `[T, B, ...]` to features `[T, B, F]`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxrl.errors import InputError
from jaxrl.networks.layers import Dense, Filters, features_first, features_last
from jaxrl.runtime.settings import setting

__all__: list[str] = []

_AUTO = ContextVar("auto", default=True)
Activation = Literal["tanh", "relu", "elu", "silu"]


class MLP(nn.Module):
    """Flattens each observation and encodes it by dense layers, to `[T, B, hidden[-1]]`."""

    hidden: tuple[int, ...] = setting((64, 64), 1, help="units in each dense layer")
    activation: Activation = setting("tanh", help="tanh, relu, elu or silu")
    dropout: float = setting(
        0.0, 0, 0.99, help="the share of a policy's units dropped in an update"
    )

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        x = features_first(_floats(obs).reshape(*obs.shape[:2], -1))
        for width in self.hidden:
            x = getattr(nn, self.activation)(Dense(width)(x))
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return features_last(x, obs.shape[:2])


@contextmanager
def channels_last() -> Iterator[None]:
    """Has every `Conv` that is traced take "auto" for "last", however deep in a user's module."""
    token = _AUTO.set(False)
    try:
        yield
    finally:
        _AUTO.reset(token)


class Conv(nn.Module):
    """Encodes pictures by convolutions, then dense layers. `layout` says where any channels are.

    With "auto" they are first if that axis is the shortest, and is at most 4 or the others are
    equal, as in Gymnasium's stack of frames, (4, 84, 84).
    """

    channels: tuple[int, ...] = setting((16,), 1, help="filters in each convolution, for pictures")
    kernel: int = setting(3, 1, unit="pixels", help="their side")
    stride: int = setting(1, 1, unit="pixels", help="their stride")
    hidden: tuple[int, ...] = setting((64,), 1, help="units in each dense layer")
    activation: Activation = setting("relu", help="tanh, relu, elu or silu")
    layout: Literal["auto", "first", "last"] = setting(
        "auto", kw_only=True, help="where a picture has its channels: auto, first or last"
    )

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        if obs.ndim not in (4, 5):
            raise InputError(
                "a convolutional network needs observations shaped (height, width) or "
                f"(height, width, channels), not {obs.shape[2:]}; use the MLP"
            )
        if obs.ndim == 5 and self._channels_first(*obs.shape[2:]):
            obs = jnp.moveaxis(obs, 2, -1)
        pictures = _floats(obs).reshape(*obs.shape[:4], -1)
        x = jax.lax.collapse(pictures.transpose(4, 2, 3, 1, 0), 3, 5)
        for index, width in enumerate(self.channels):
            x = Filters(width, self.kernel, self.stride, name=f"Conv_{index}")(x)
            x = getattr(nn, self.activation)(x)
        x = features_last(jax.lax.collapse(jnp.moveaxis(x, 0, 2), 0, 3), obs.shape[:2])
        return MLP(self.hidden, self.activation)(x, train)

    @nn.nowrap
    def _channels_first(self, first: int, *others: int) -> bool:
        if self.layout != "auto" or not _AUTO.get():
            return self.layout == "first"
        stored: Any = self.get_variable("params", "Conv_0")
        if stored is not None and stored["kernel"].shape[2] != first:  # trained with them last
            return False
        return first < min(others) and (first <= 4 or others[0] == others[1])


def _floats(obs: Array) -> Array:
    return obs if obs.dtype == jnp.bfloat16 else obs.astype(jnp.float32)
