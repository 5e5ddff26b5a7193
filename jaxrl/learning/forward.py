"""An agent's network, and its stages' contexts, at the weights and statistics of a state."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jaxrl
from jaxrl import rollout
from jaxrl.networks import Output
from jaxrl.networks.actor_critic import Carry
from jaxrl.rollout import Policy
from jaxrl.runtime import contracts
from jaxrl.stages.protocol import Context, Stage
from jaxrl.state import State

__all__: list[str] = []


def cast(agent: "jaxrl.Agent", obs: Array) -> Array:
    """Returns observations `[T, B, ...]` as floats, those of a `Discrete` space one-hot."""
    if obs.ndim == 2 and jnp.issubdtype(obs.dtype, jnp.integer):
        space = agent.env.observation_space(agent.env_params)
        if rollout.is_discrete(space):
            return jax.nn.one_hot(obs, space.n)
    return obs.astype(jnp.float32)


def inputs(agent: "jaxrl.Agent", state: State, obs: Array) -> Array:
    obs = cast(agent, obs)
    return state.obs_moments.standardize(obs) if agent.normalize_obs else obs


def sequence(
    agent: "jaxrl.Agent",
    state: State,
    carry: Carry,
    obs: Array,
    first: Array,
    dropout_key: Array | None = None,
) -> Any:
    train = dropout_key is not None
    rngs = None if dropout_key is None else {"dropout": dropout_key}
    seen = inputs(agent, state, obs)
    found = agent.network.apply(state.params["policy"], carry, seen, first, train, rngs=rngs)
    contracts.network(agent.network, found, carry, first, agent.env.action_space(agent.env_params))
    return found


def one_step(
    agent: "jaxrl.Agent", state: State, carry: Carry, obs: Array, first: Array
) -> tuple[Carry, Output]:
    return jax.tree.map(lambda x: x[0], sequence(agent, state, carry, obs[None], first[None]))


def policy(agent: "jaxrl.Agent", state: State, choose: Callable[[Array, Any], Array]) -> Policy:
    def policy(key: Array, carry: Carry, obs: Array, first: Array) -> Any:
        carry, out = one_step(agent, state, carry, jnp.asarray(obs), jnp.asarray(first))
        action = choose(key, out.dist)
        return carry, action, out.dist.log_prob(action), out.value

    return policy


def contexts(agent: "jaxrl.Agent", state: State, key: Array) -> list[tuple[Stage, Context]]:
    context = partial(
        Context,
        policy_params=state.params["policy"],
        env_steps=state.updates * float(agent.num_envs * agent.num_steps),
        progress=state.progress,
        action_space=agent.env.action_space(agent.env_params),
        inputs=partial(inputs, agent, state),
    )
    return [
        (s, context(jax.random.fold_in(key, i), state.params.get(s.name), state.memory.get(s.name)))
        for i, s in enumerate(agent.stages)
    ]
