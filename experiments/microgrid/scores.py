"""Plays an operator and the baselines on the same days, devices and draws."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from jaxrl import Agent, State, rollout
from jaxrl.envs.files.series import HOURS
from jaxrl.envs.microgrid.model import NUM_ACTIONS

__all__: list[str] = []

BASELINES = ("random", "retailer", "best_constant")
COMFORT = ("cold_degree_hours", "warm_degree_hours")  # outside the band, for the mean house
RETAILER = 8  # the market's price, no battery, and the houses on their thermostats
RANDOM = -1


class Operator(NamedTuple):
    """Who plays, and in which grid. `player(day, episodes)` returns a policy and its carry."""

    name: str
    env: Any
    env_params: Any
    player: Partial


def trained(agent: Agent, state: State) -> Operator:
    return Operator("agent", agent.env, agent.env_params, Partial(_agent, agent, state))


def planned(env: Any, env_params: Any, actions: np.ndarray) -> Operator:
    """Returns the operator that plays `actions[day, hour]`, whatever it sees."""
    return Operator("plan", env, env_params, Partial(_script, actions))


def by_day(operator: Operator, key: Array, days: list[int]) -> tuple[pd.DataFrame, int]:
    """Returns the mean `return` and comfort for each `day` and `policy`, and the best constant."""
    episodes = max(32, math.ceil(128 / len(days)))
    found = np.array([_score(operator, key, day, episodes) for day in days])
    rules = found[:, 1:]
    best = int(rules[:, :NUM_ACTIONS, 0].mean(0).argmax())
    chosen = np.concatenate([found[:, :1], rules[:, [RANDOM, RETAILER, best]]], axis=1)
    index = pd.MultiIndex.from_product([days, [operator.name, *BASELINES]], names=["day", "policy"])
    return pd.DataFrame(chosen.reshape(len(index), -1), index, ["return", *COMFORT]), best


def flows(operator: Operator, key: Array, day: int) -> pd.DataFrame:
    """Returns one episode, with a row for each hour."""
    batch = jax.device_get(_play(operator.env, operator.env_params, operator.player, key, day, 1))
    return pd.DataFrame(
        {name: x[:, 0] for name, x in (batch.info | {"reward": batch.reward}).items()}
    )


def _score(operator: Operator, key: Array, day: int, episodes: int) -> Array:
    """Returns the means of the player, of each constant action, and of random ones: `[82, 3]`."""
    (_, env, env_params, player), rules = operator, np.array([*range(NUM_ACTIONS), RANDOM])
    own = _means(env, env_params, player, key, day, episodes)
    return jnp.concatenate([own[None], _rules(env, env_params, rules, key, day, episodes)])


@partial(jax.jit, static_argnums=(0, 5))
def _rules(env: Any, env_params: Any, rules: Array, key: Array, day: int, episodes: int) -> Array:
    return jax.lax.map(
        lambda x: _means(env, env_params, Partial(_rule, x), key, day, episodes), rules
    )


@partial(jax.jit, static_argnums=(0, 5))
def _means(
    env: Any, env_params: Any, player: Partial, key: Array, day: int, episodes: int
) -> Array:
    batch = _play(env, env_params, player, key, day, episodes)
    return jnp.stack([batch.reward, *(batch.info[name] for name in COMFORT)]).sum(1).mean(1)


@partial(jax.jit, static_argnums=(0, 5))
def _play(
    env: Any, env_params: Any, player: Partial, key: Array, day: int, episodes: int
) -> rollout.Batch:
    reset_key, key = jax.random.split(jax.random.fold_in(key, day))
    params, (policy, carry) = env_params.replace(days=jnp.array([day])), player(day, episodes)
    envs = rollout.start(env, params, reset_key, episodes, carry)
    return rollout.collect(env, params, policy, key, envs, HOURS)[1]


def _agent(agent: Agent, state: State, day: Array, episodes: int) -> tuple[rollout.Policy, Any]:
    return agent.policy(state), agent.initial_carry(episodes)


def _script(actions: Array, day: Array, episodes: int) -> tuple[rollout.Policy, Any]:
    def policy(key: Array, hour: Array, obs: Array, first: Array) -> Any:
        return hour + 1, actions[day, hour], *jnp.zeros((2, episodes))

    return policy, jnp.zeros(episodes, int)


def _rule(rule: Array, day: Array, episodes: int) -> tuple[rollout.Policy, Any]:
    """Returns the policy that always plays the action `rule`, or that is `RANDOM`."""

    def policy(key: Array, carry: Any, obs: Array, first: Array) -> Any:
        drawn = jax.random.randint(key, (episodes,), 0, NUM_ACTIONS)
        return carry, jnp.where(rule == RANDOM, drawn, rule), *jnp.zeros((2, episodes))

    return policy, ()
