"""The default encoder, and its layers, which take features first: `matmul.project` says why."""

import math
from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxrl.errors import InputError
from jaxrl.fast import activations
from jaxrl.fast.matmul import project
from jaxrl.settings import setting
from jaxrl.types import Obs

Activation = Literal["tanh", "relu", "elu", "silu"]
Norm = Literal["none", "layer", "batch"]
ACTIVATED = "_activated"  # after a layer's name, for what is sown of it
NORM_HELP = "the normalization before each activation: none, layer or batch"
# This ReLU has a slope at 0. With none, a new network could learn nothing from inputs of 0.
_ACTIVATIONS = {"relu": lambda x: jnp.where(x < 0, 0, x), "elu": activations.elu}


class MLP(nn.Module):
    """Flattens each observation and encodes it by dense layers, to `[T, B, hidden[-1]]`."""

    hidden: tuple[int, ...] = setting((64, 64), 1, help="units in each dense layer")
    activation: Activation = setting("tanh", help="tanh, relu, elu or silu")
    dropout: float = setting(
        0.0, 0, 0.99, help="the share of a policy's units dropped in an update"
    )
    norm: Norm = setting("none", help=NORM_HELP)

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        x = features_first(floats(self, obs).reshape(*obs.shape[:2], -1))
        for index, width in enumerate(self.hidden):
            x = activate(Dense(width)(x), self.activation, self.norm, train)
            if self.is_mutable_collection("intermediates"):
                name = f"Dense_{index}{ACTIVATED}"
                self.sow("intermediates", name, features_last(x, obs.shape[:2]))
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return features_last(x, obs.shape[:2])


class Dense(nn.Module):
    """A layer on `[inputs, N]`, whose initial outputs are `gain` times as large as its inputs."""

    width: int
    gain: float = math.sqrt(2)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", scaled(self.gain), (len(x), self.width), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        return biased(project(kernel, x.astype(kernel.dtype)), bias)


def dense(
    width: int, gain: float = math.sqrt(2), name: str | None = None
) -> Callable[[Array], Array]:
    """Returns a `Dense` for features that come last. XLA cancels the transposes."""
    return lambda x: features_last(Dense(width, gain, name=name)(features_first(x)), x.shape[:-1])


def activate(x: Array, activation: Activation, norm: Norm, train: bool) -> Array:
    """Normalizes features that come first, if asked to, and applies an activation."""
    if norm == "layer":
        x = nn.LayerNorm(reduction_axes=0, feature_axes=0)(x)
    elif norm == "batch":
        x = nn.BatchNorm(not train, axis=0, momentum=0.9)(x)
    return (_ACTIVATIONS.get(activation) or getattr(nn, activation))(x)


def floats(encoder: nn.Module, obs: Obs) -> Array:
    """Returns an encoder's input as floats, or refuses a tree."""
    if not hasattr(obs, "shape"):
        raise InputError(
            f"{type(encoder).__name__} takes one array, and got a {type(obs).__name__}. In your "
            "own module, give it one leaf; in a stage, use ctx.encoder_for(encoder)"
        )
    return obs if obs.dtype == jnp.bfloat16 else obs.astype(jnp.float32)


def features_first(x: Array) -> Array:
    """Returns `[F, B · T]`. With B before T, each device's environments stay with it."""
    return x.T.reshape(x.shape[-1], -1)


def features_last(x: Array, steps: tuple[int, ...]) -> Array:
    """Returns `[T, B, F]`, given `steps` as `(T, B)`."""
    return x.reshape(len(x), *steps[::-1]).T


def scaled(gain: float) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(gain**2, "fan_in", "uniform")


def biased(y: Array, bias: Array) -> Array:
    """It is added in float32, so that its gradient is summed in float32."""
    return (y + bias.astype(jnp.float32).reshape(-1, *[1] * (y.ndim - 1))).astype(y.dtype)
