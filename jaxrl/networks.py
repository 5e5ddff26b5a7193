"""Flax networks. All take time-major batches, `[T, B, ...]`."""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl.distributions import Categorical, Distribution, Normal
from jaxrl.errors import InputError
from jaxrl.products import convolve, dot
from jaxrl.recurrence import recur
from jaxrl.settings import setting

__all__ = ["MLP", "ActorCritic", "Conv", "Output"]

Activation = Literal["tanh", "relu", "elu", "silu"]
Carry = Any


class Output(struct.PyTreeNode):
    """What a network makes of each step."""

    dist: Distribution
    value: Array  # [T, B]
    features: Array  # [T, B, F], the actor's last hidden layer


def dense(width: int, gain: float = math.sqrt(2), name: str | None = None) -> nn.Dense:
    """Returns a layer whose initial outputs are `gain` times as large as its inputs."""
    weights = nn.initializers.variance_scaling(gain**2, "fan_in", "uniform")
    return nn.Dense(width, kernel_init=weights, dot_general=dot, name=name)


class MLP(nn.Module):
    """Flattens each observation and encodes it by dense layers, to `[T, B, hidden[-1]]`."""

    hidden: tuple[int, ...] = setting((64, 64), 1)
    activation: Activation = "tanh"
    dropout: float = setting(0.0, 0, 0.99)

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        x = _merge(obs.reshape(*obs.shape[:2], -1))
        for width in self.hidden:
            x = getattr(nn, self.activation)(dense(width)(x))
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return _unmerge(x, obs)


class Conv(nn.Module):
    """Encodes pictures `[T, B, height, width, (channels)]` by convolutions, then dense layers."""

    channels: tuple[int, ...] = setting((16,), 1)
    kernel: int = setting(3, 1)
    stride: int = setting(1, 1)
    hidden: tuple[int, ...] = setting((64,), 1)
    activation: Activation = "relu"

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        if obs.ndim not in (4, 5):
            raise InputError(
                "a convolutional network needs observations shaped (height, width) or "
                f"(height, width, channels), not {obs.shape[2:]}; use the MLP"
            )
        x = _merge(obs.reshape(*obs.shape[:4], -1))
        for width in self.channels:
            x = nn.Conv(width, (self.kernel,) * 2, self.stride, conv_general_dilated=convolve)(x)
            x = getattr(nn, self.activation)(x)
        return MLP(self.hidden, self.activation)(_unmerge(x, obs), train)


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
        return recur(
            weights, jnp.zeros(3 * self.width), carry, dense(3 * self.width, 1.0)(x), first
        )


class ActorCritic(nn.Module):
    """A policy and a value, each on its own copy of `encoder` and its own GRU, unless `shared`.

    The policy is `Categorical` over `num_actions`, or if `continuous` a `Normal` of that size
    whose deviations are learned and the same in every state. `gru` is the GRU's width; 0 for none.
    """

    num_actions: int = struct.field(metadata={"setting": False})
    continuous: bool = struct.field(default=False, metadata={"setting": False})
    encoder: nn.Module = MLP()
    gru: int = setting(0, 0)
    shared: bool = False

    @nn.nowrap
    def initial_carry(self, size: int) -> Carry:
        """Returns the memory of `size` environments that have seen nothing; `()` without a GRU."""
        return tuple(jnp.zeros((size, self.gru)) for _ in self._towers() if self.gru)

    @nn.compact
    def __call__(
        self, carry: Carry, obs: Array, first: Array, train: bool = False
    ) -> tuple[Carry, Output]:
        """Returns the carry after each step, `[T, B, ...]`, and the output."""
        features = []
        for index, tower in enumerate(self._towers()):
            x = self.encoder.copy(name=tower)(obs, train)
            if self.gru:
                x = GRU(self.gru, name=f"{tower}_gru")(carry[index], x, first)
            features.append(x)

        value = dense(1, 1.0, "value")(features[-1])[..., 0]
        carries = tuple(features) if self.gru else ()
        return carries, Output(self.distribution(features[0]), value, features[0])

    def distribution(self, features: Array) -> Distribution:
        """Returns the policy for the actor's features. A subclass may shape it otherwise."""
        outputs = dense(self.num_actions, 0.01, "policy")(features)  # near uniform at first
        if not self.continuous:
            return Categorical(outputs)
        log_std = self.param("log_std", nn.initializers.zeros, (self.num_actions,))
        return Normal(outputs, jnp.broadcast_to(jnp.exp(log_std), outputs.shape))

    @nn.nowrap
    def _towers(self) -> tuple[str, ...]:
        return ("torso",) if self.shared else ("actor", "critic")


class Dynamics(nn.Module):
    """The ICM's three networks: features φ, a forward model and an inverse model."""

    encoder: nn.Module
    width: int
    detach_target: bool

    @nn.compact
    def __call__(self, obs: Array, action: Array, next_obs: Array) -> tuple[Array, Array, Array]:
        """Returns the predicted φ(next_obs), the true one, and the guess at `action`, a vector."""
        encoder = self.encoder.copy(name="features")
        features, next_features = encoder(obs, False), encoder(next_obs, False)

        def model(name: str, inputs: list[Array], size: int) -> Array:
            hidden = dense(self.width, name=f"{name}_hidden")(jnp.concatenate(inputs, axis=-1))
            return dense(size, 1.0, name)(nn.relu(hidden))

        predicted = model("forward", [features, action], features.shape[-1])
        guess = model("inverse", [features, next_features], action.shape[-1])
        target = jax.lax.stop_gradient(next_features) if self.detach_target else next_features
        return predicted, target, guess


def _merge(obs: Array) -> Array:
    """Returns floats `[B · T, ...]`. With B first, each device's environments stay with it."""
    return jax.lax.collapse(obs.swapaxes(0, 1), 0, 2).astype(jnp.float32)


def _unmerge(x: Array, obs: Array) -> Array:
    """Returns `[T, B, F]`."""
    return x.reshape(obs.shape[1], obs.shape[0], -1).swapaxes(0, 1)
