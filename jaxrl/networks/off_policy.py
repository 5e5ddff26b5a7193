"""The networks of Q-learning, SAC and TD3."""

import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl.distributions import ActionValues, Normal, TanhNormal
from jaxrl.networks import foreign
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.mlp import MLP, dense
from jaxrl.networks.protocol import Output
from jaxrl.types import Obs

LOG_STD = -5.0, 2.0


class QNetwork(ActorCritic):
    """One torso, and a value for each of `num_actions`. It gives `ActionValues`, and their best."""

    encoder: nn.Module = MLP(activation="relu")
    shared: bool = struct.field(default=True, metadata={"setting": False})
    initial_std: float = struct.field(default=1.0, metadata={"setting": False})

    @nn.nowrap
    def _heads(self, actor: Array, critic: Array) -> Output:
        dist = ActionValues(dense(self.num_actions, 0.1, "values")(actor))
        return Output(dist, dist.best_value(), actor)


class Actor(ActorCritic):
    """One torso and a policy within ±1, for a stage that has its own critics. Its value is 0.

    It gives a `TanhNormal` whose deviations follow the state; or if `deterministic`, a `Normal` of
    deviation 0.1 about its one action.
    """

    continuous: bool = struct.field(default=True, metadata={"setting": False})
    encoder: nn.Module = MLP(activation="relu")
    shared: bool = struct.field(default=True, metadata={"setting": False})
    initial_std: float = struct.field(default=1.0, metadata={"setting": False})
    deterministic: bool = struct.field(default=False, metadata={"setting": False})

    @nn.nowrap
    def _heads(self, actor: Array, critic: Array) -> Output:
        outputs = dense(self.num_actions * (2 - self.deterministic), 0.01, "policy")(actor)
        value = jnp.zeros(actor.shape[:2], outputs.dtype)
        if self.deterministic:
            return Output(Normal(jnp.tanh(outputs), jnp.full_like(outputs, 0.1)), value, actor)
        mean, log_std = jnp.split(outputs, 2, axis=-1)
        return Output(TanhNormal(mean, jnp.exp(jnp.clip(log_std, *LOG_STD))), value, actor)


class Critic(nn.Module):
    """Q(s, a), `[T, B]`, of `ctx.inputs(obs)` and flat actions within ±1.

    An `MLP` takes both at once. Any other encoder takes the observation, and a layer then both.
    """

    encoder: nn.Module = MLP(activation="relu")

    def __post_init__(self) -> None:
        foreign.adopt(self, "encoder")
        super().__post_init__()

    @nn.compact
    def __call__(self, inputs: Obs, action: Array, train: bool = False) -> Array:
        encoder = self.encoder
        if type(encoder) is not MLP:
            inputs = encoder(inputs, train)
            encoder = MLP((inputs.shape[-1],), "relu")
        both = jnp.concatenate([inputs.reshape(*action.shape[:2], -1), action], axis=-1)
        return dense(1, 0.1, "value")(encoder(both, train))[..., 0]
