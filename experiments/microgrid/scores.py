"""Plays an operator and the baselines on the same days, devices and draws."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from jaxrl import Agent, State, rollout
from jaxrl.envs.files.series import HOURS, in_a_row
from jaxrl.envs.microgrid.model import NUM_ACTIONS, PARTS
from jaxrl.experiments.microgrid.controllers import MPC, Rule
from jaxrl.experiments.microgrid.lumped import Lumped
from jaxrl.experiments.microgrid.stores import Stores

__all__: list[str] = []

COMFORT = ("cold_degree_hours", "warm_degree_hours")  # outside the band, for the mean house
MEASURES = ("return", *COMFORT, *PARTS)
RETAILER = 8  # the market's price, no battery, and the houses on their thermostats
RANDOM = -1


class Operator(NamedTuple):
    """Who plays, and in which grid. `player(day, episodes)` returns a policy and its carry."""

    name: str
    env: Any
    env_params: Any
    player: Any  # a pytree


def trained(agent: Agent, state: State) -> Operator:
    return Operator("agent", agent.env, agent.env_params, Partial(_agent, agent, state))


def planned(env: Any, env_params: Any, actions: np.ndarray) -> Operator:
    """Returns the operator that plays `actions[day, hour]`, whatever it sees."""
    return Operator("plan", env, env_params, Partial(_script, actions))


def baselines(env: Any, env_params: Any, key: Array, days: list[int]) -> tuple[list[Operator], int]:
    """Returns the operators to compare with, and the best constant action on those days."""

    def constant(name: str, action: int) -> Operator:
        return Operator(name, env, env_params, Partial(_constant, action))

    def best_first(actions: Sequence[int], episodes: int) -> list[int]:
        means = [play(constant("", x), key, days, episodes)["return"].mean() for x in actions]
        return [int(actions[i]) for i in np.argsort(-np.array(means), kind="stable")]

    actions: Sequence[int] = range(NUM_ACTIONS)
    if len(days) > 16:  # few episodes of so many days tell most actions apart
        actions = sorted({RETAILER, *best_first(actions, 4)[:4]})
    best = best_first(actions, _episodes(days))[0]
    fixed = {"random": RANDOM, "retailer": RETAILER, "best_constant": best}
    found = [constant(name, action) for name, action in fixed.items()]
    if env_params.accounts:
        grid = Lumped(env.houses, env.loads, env_params)
        controllers = {"rule": Rule(grid), "mpc": MPC(Stores(grid))}
        found += [Operator(name, env, env_params, x) for name, x in controllers.items()]
    return found, best


def by_day(operators: Sequence[Operator], key: Array, days: list[int]) -> pd.DataFrame:
    """Returns the mean `MEASURES` for each `day` and `policy`."""
    found = pd.concat({x.name: play(x, key, days) for x in operators}, names=["policy"])
    return found.swaplevel().sort_index(level="day", sort_remaining=False, kind="stable")


def play(operator: Operator, key: Array, days: list[int], episodes: int = 0) -> pd.DataFrame:
    """Returns the mean `MEASURES` for each `day`. Each is played once, in its `stretches`."""
    (_, env, env_params, player), episodes = operator, episodes or _episodes(days)
    found = stretches(days, env_params.episode_days)
    means = [_means(env, env_params, player, key, x, episodes) for x in padded(found)]
    rows = [x[: len(own)] for x, own in zip(jax.device_get(means), found, strict=True)]
    return pd.DataFrame(np.concatenate(rows), pd.Index(days, name="day"), MEASURES)


def flows(operator: Operator, key: Array, days: list[int]) -> pd.DataFrame:
    """Returns one episode of these days in a row, with a row for each hour."""
    _, env, env_params, player = operator
    batch = jax.device_get(_play(env, env_params, player, key, np.array(days), 1))
    return pd.DataFrame(
        {name: x[:, 0] for name, x in (batch.info | {"reward": batch.reward}).items()}
    )


def stretches(days: list[int], longest: int) -> list[list[int]]:
    """Returns sorted days, cut into episodes: at each gap, and after the `longest`."""
    runs = in_a_row(days)
    return [run[i : i + longest].tolist() for run in runs for i in range(0, len(run), longest)]


def padded(found: list[list[int]]) -> np.ndarray:
    """Returns stretches at one length, and so for one program. A day given twice counts once."""
    return np.array([np.pad(x, (0, max(map(len, found)) - len(x)), "edge") for x in found])


def _episodes(days: list[int]) -> int:
    return max(32, math.ceil(128 / len(days)))


@partial(jax.jit, static_argnums=(0, 5))
def _means(env: Any, env_params: Any, player: Any, key: Array, days: Array, episodes: int) -> Array:
    batch = _play(env, env_params, player, key, days, episodes)
    hours = jnp.stack([batch.reward, *(batch.info[name] for name in MEASURES[1:])], -1)
    return hours.reshape(len(days), HOURS, episodes, -1).sum(1).mean(1)


@partial(jax.jit, static_argnums=(0, 5))
def _play(
    env: Any, env_params: Any, player: Any, key: Array, days: Array, episodes: int
) -> rollout.Batch:
    reset_key, key = jax.random.split(jax.random.fold_in(key, days[0]))
    params, (policy, carry) = env_params.replace(days=days), player(days[0], episodes)
    envs = rollout.start(env, params, reset_key, episodes, carry)
    return rollout.collect(env, params, policy, key, envs, HOURS * len(days))[1]


def _agent(agent: Agent, state: State, day: Array, episodes: int) -> tuple[rollout.Policy, Any]:
    return agent.policy(state), agent.initial_carry(episodes)


def _script(actions: Array, day: Array, episodes: int) -> tuple[rollout.Policy, Any]:
    def policy(key: Array, time: Array, obs: Array, first: Array) -> Any:
        return time + 1, actions[day + time // HOURS, time % HOURS], *jnp.zeros((2, episodes))

    return policy, jnp.zeros(episodes, int)


def _constant(action: Array, day: Array, episodes: int) -> tuple[rollout.Policy, Any]:
    """Returns the policy that always plays `action`, or that is `RANDOM`."""

    def policy(key: Array, carry: Any, obs: Array, first: Array) -> Any:
        drawn = jax.random.randint(key, (episodes,), 0, NUM_ACTIONS)
        return carry, jnp.where(action == RANDOM, drawn, action), *jnp.zeros((2, episodes))

    return policy, ()
