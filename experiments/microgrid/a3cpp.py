"""A3C++ as Nakabi and Toivanen (2021) ran it: a small network kept for each day, and a vote."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl import A2C, Agent, Batch, Context, EpsilonArgmax, KeepBest, setting
from jaxrl.distributions import Categorical
from jaxrl.envs.microgrid import Microgrid
from jaxrl.envs.microgrid.model import ACTION_SHAPE, NUM_ACTIONS
from jaxrl.envs.series import HOURS
from jaxrl.experiments.microgrid.days import Days
from jaxrl.networks import Output
from jaxrl.presets import A3C_PLUS
from jaxrl.types import Carry, EnvParams, Params, Policy

LATEST = {"n_step": 15, "epsilonargmax.decay": 5e-6, "vote.max_epsilon": 0.2}


class Pooling(nn.Module):
    """One ReLU layer on the houses' mean warmth and the other observations, for both heads."""

    houses: int = struct.field(metadata={"setting": False})
    hidden: int = setting(100, 1, help="a3c++: units in its one layer")
    dropout: float = setting(0.0, 0, 0.99, help="the share of them dropped in an update")

    @nn.compact
    def __call__(
        self, carry: Carry, obs: Array, first: Array, train: bool = False
    ) -> tuple[Carry, Output]:
        def dense(width: int) -> nn.Dense:
            return nn.Dense(width, kernel_init=nn.initializers.glorot_uniform())

        houses, grid = jnp.split(obs, [self.houses], axis=-1)
        x = nn.relu(dense(self.hidden)(jnp.concatenate([houses.mean(-1, keepdims=True), grid], -1)))
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return (), Output(Categorical(dense(NUM_ACTIONS)(x)), dense(1)(x)[..., 0], x)


class Vote(KeepBest):
    """Keeps a network for each training day. Once trained, it plays the mean of their choices."""

    days: np.ndarray = struct.field(kw_only=True, metadata={"setting": False})

    def groups(self, batch: Batch) -> Array:
        return batch.info["day"][..., None] == self.days

    def policy(self, ctx: Context, policy_of: Callable[[Params], Policy]) -> Policy:
        voters = jnp.isfinite(ctx.memory.returns)

        def vote(*arguments: Array) -> tuple:
            carry, own, log_prob, value = policy_of(ctx.policy_params)(*arguments)
            actions = jax.vmap(lambda params: policy_of(params)(*arguments)[1])(ctx.memory.params)
            action = jnp.where(voters.any(), mean_action(actions, voters), own)
            return carry, action, log_prob, value

        return vote


def mean_action(actions: Array, voters: Array) -> Array:
    """Returns each part's mean over the voters' actions `[networks, B]`, rounded half to even."""
    count, parts = jnp.maximum(voters.sum(), 1), []
    for part in jnp.unravel_index(actions, ACTION_SHAPE):
        # In whole numbers, as a float's quotient may miss an exact half.
        whole, rest = jnp.divmod(jnp.where(voters[:, None], part, 0).sum(0), count)
        parts.append(whole + (2 * rest + whole % 2 > count))
    return jnp.ravel_multi_index(parts, ACTION_SHAPE, mode="clip")


def make(env: Microgrid, env_params: EnvParams) -> Agent:
    """Returns the agent. The preset `latest` also selects the settings of the last revision."""
    stages = (
        Days(env.series.days, baseline=False),
        A2C(value_weight=0.4, entropy_weight=1.0),
        EpsilonArgmax(),
        Vote(days=np.array(env.days, np.int32)),
    )
    agent = Agent(env, env_params, Pooling(env.houses), **A3C_PLUS)
    agent = agent.replace(stages=stages, num_steps=HOURS, n_step=HOURS, gamma=1.0, stagger=False)
    return agent.set(LATEST if env.preset == "latest" else {})
