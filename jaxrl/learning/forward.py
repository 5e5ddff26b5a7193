"""An agent's network, and its stages' contexts, at the weights and statistics of a state."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jaxrl
from jaxrl import rollout
from jaxrl.distributions import Normal
from jaxrl.errors import InputError
from jaxrl.learning.action_range import ActionRange
from jaxrl.networks import ActorCritic, Output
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
            return jax.nn.one_hot(obs - rollout.first_value(space), space.n, dtype=jnp.float32)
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
    found: Any = agent.network.apply(state.params["policy"], carry, seen, first, train, rngs=rngs)
    contracts.network(agent.network, found, carry, first, agent.env.action_space(agent.env_params))
    if state.action_range is None:
        return found
    carries, out = found
    if type(out.dist) is not Normal:
        raise InputError(f"scale_actions needs a Normal policy, not a {type(out.dist).__name__}")
    return carries, out.replace(dist=state.action_range.stretch(out.dist))


def one_step(
    agent: "jaxrl.Agent", state: State, carry: Carry, obs: Array, first: Array
) -> tuple[Carry, Output]:
    return jax.tree.map(lambda x: x[0], sequence(agent, state, carry, obs[None], first[None]))


def uses_dropout(agent: "jaxrl.Agent", state: State) -> bool:
    """Returns whether the network draws random numbers in an update."""
    envs = state.envs
    program = jax.make_jaxpr(partial(sequence, agent, state, envs.carry))
    return "random_bits" in str(program(envs.obs[None], envs.first[None], state.key))


def action_range(agent: "jaxrl.Agent") -> ActionRange | None:
    """Returns what `scale_actions` asks for. Left open, it leaves a user's own head alone."""
    space, head = agent.env.action_space(agent.env_params), type(agent.network)
    methods = ("__call__", "distribution")
    ours = all(getattr(head, name, None) is getattr(ActorCritic, name) for name in methods)
    wanted = ours if agent.scale_actions is None else agent.scale_actions
    return ActionRange.of(space) if wanted and hasattr(space, "low") else None


def policy(agent: "jaxrl.Agent", state: State, choose: Callable[[Array, Any], Array]) -> Policy:
    first_action = rollout.first_value(agent.env.action_space(agent.env_params))

    def policy(key: Array, carry: Carry, obs: Array, first: Array) -> Any:
        obs, first = jnp.asarray(obs), jnp.asarray(first)
        contracts.observations(state.obs_moments.mean.shape, obs, first)
        carry, out = one_step(agent, state, carry, obs, first)
        action = choose(key, out.dist)
        log_prob = out.dist.log_prob(action)
        return carry, action + first_action if first_action else action, log_prob, out.value

    return policy


def contexts(agent: "jaxrl.Agent", state: State, key: Array) -> list[tuple[Stage, Context]]:
    context = partial(
        Context,
        policy_params=state.params["policy"],
        env_steps=state.updates * float(agent.num_envs * agent.num_steps),
        progress=state.progress,
        action_space=agent.env.action_space(agent.env_params),
        inputs=partial(inputs, agent, state),
        action_range=state.action_range,
    )
    return [
        (s, context(jax.random.fold_in(key, i), state.params.get(s.name), state.memory.get(s.name)))
        for i, s in enumerate(agent.stages)
    ]
