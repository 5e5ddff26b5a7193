"""A trained agent's play on fresh episodes."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

import jaxrl
from jaxrl import rollout
from jaxrl.learning import episode_metrics, schedules
from jaxrl.state import State

__all__: list[str] = []

EPISODES = 128


@partial(jax.jit, static_argnums=(3, 4))
def play(
    agent: "jaxrl.Agent", state: State, key: Array, episodes: int = EPISODES, greedy: bool = True
) -> tuple[dict[str, Array], Array]:
    """Returns each episode's `return` and metrics, `[episodes]`, and how many were cut."""
    agent = schedules.at(agent, state)
    params = getattr(agent.env, "evaluation_params", lambda params: params)(agent.env_params)
    policy, carry = agent.policy(state, greedy), agent.initial_carry(episodes)
    most, numbers = agent.evaluation_steps, partial(episode_metrics.of, agent)
    return rollout.play(agent.env, params, policy, key, episodes, carry, most, numbers)


def in_rounds(
    agent: "jaxrl.Agent", state: State, key: Array, episodes: int, greedy: bool
) -> tuple[dict[str, Array], Array]:
    """Returns what `play` does. A host that has a `fixed_size` plays that many at a time."""
    size = getattr(agent.env, "fixed_size", None) if rollout.on_host(agent.env) else None
    if size is None:
        return rollout.run(agent.env, play, agent, state, key, episodes, greedy)
    keys = jax.random.split(key, math.ceil(episodes / size))
    rounds = [rollout.run(agent.env, play, agent, state, x, size, greedy) for x in keys]
    found, cuts = zip(*rounds, strict=True)
    cut = jnp.minimum(sum(cuts), episodes)
    return jax.tree.map(lambda *x: jnp.concatenate(x)[:episodes], *found), cut
