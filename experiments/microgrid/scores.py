"""Plays an operator and the baselines on the same days, devices and draws."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxrl import Agent, State, rollout
from jaxrl.envs.microgrid import NUM_ACTIONS
from jaxrl.envs.series import HOURS

__all__: list[str] = []

BASELINES = ("random", "retailer", "best_constant")
RETAILER = 8  # the market's price, no battery, and the houses on their thermostats
RANDOM = -1


def by_day(agent: Agent, state: State, key: Array, days: list[int]) -> tuple[pd.DataFrame, int]:
    """Returns each day's mean return for the agent and the baselines, and the best constant."""
    episodes = max(32, math.ceil(128 / len(days)))
    rules = np.array([*range(NUM_ACTIONS), RANDOM])
    played, ruled = [], []
    for day in days:
        that_day, day_key = _on(agent, day), jax.random.fold_in(key, day)
        played.append(that_day.evaluate(state, day_key, episodes).mean())
        ruled.append(_play_rules(agent.env, that_day.env_params, day_key, rules, episodes))
    means = np.array(ruled)
    best = int(means[:, :NUM_ACTIONS].mean(0).argmax())
    baselines = dict(zip(BASELINES, means.T[[RANDOM, RETAILER, best]], strict=True))
    return pd.DataFrame({"day": days, "return": np.array(played), **baselines}), best


def flows(agent: Agent, state: State, key: Array, day: int) -> pd.DataFrame:
    """Returns one episode of the agent, with a row for each hour."""
    batch = _play_day(_on(agent, day), state, jax.random.fold_in(key, day))
    columns = {name: x[:, 0] for name, x in jax.device_get(batch.info).items()}
    return pd.DataFrame({**columns, "reward": np.asarray(batch.reward)[:, 0]})


def _on(agent: Agent, day: int) -> Agent:
    return agent.replace(env_params=agent.env_params.replace(days=np.array([day], np.int32)))


@partial(jax.jit, static_argnames=("env", "episodes"))
def _play_rules(env: Any, env_params: Any, key: Array, rules: Array, episodes: int) -> Array:
    """Returns the mean return of each rule: an action to play always, or `RANDOM`."""

    def play(rule: Array) -> Array:
        def policy(key: Array, carry: Any, obs: Array, first: Array) -> Any:
            drawn = jax.random.randint(key, first.shape, 0, NUM_ACTIONS)
            nothing = jnp.zeros(first.shape)
            return carry, jnp.where(rule == RANDOM, drawn, rule), nothing, nothing

        return rollout.evaluate(env, env_params, policy, key, episodes).mean()

    return jax.lax.map(play, rules)


@jax.jit
def _play_day(agent: Agent, state: State, key: Array) -> rollout.Batch:
    reset_key, key = jax.random.split(key)
    envs = rollout.start(agent.env, agent.env_params, reset_key, 1, agent.initial_carry(1))
    return rollout.collect(agent.env, agent.env_params, agent.policy(state), key, envs, HOURS)[1]
