"""A trained agent's play on fresh episodes."""

from functools import partial

import jax
from jax import Array

import jaxrl
from jaxrl import rollout
from jaxrl.state import State

__all__: list[str] = []

EPISODES = 128


@partial(jax.jit, static_argnums=(3, 4))
def play(
    agent: "jaxrl.Agent", state: State, key: Array, episodes: int = EPISODES, greedy: bool = True
) -> tuple[Array, Array]:
    """Returns the returns, `[episodes]`, and how many episodes were cut."""
    params = getattr(agent.env, "evaluation_params", lambda params: params)(agent.env_params)
    policy, carry = agent.policy(state, greedy), agent.initial_carry(episodes)
    return rollout.play(agent.env, params, policy, key, episodes, carry, agent.evaluation_steps)
