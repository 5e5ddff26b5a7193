"""Plays an operator and the baselines on the same days, devices and draws."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jaxrl import Agent, State, rollout
from jaxrl.envs.microgrid import Microgrid, Params
from jaxrl.envs.microgrid.model import NUM_ACTIONS, PARTS
from jaxrl.envs.series import HOURS, in_a_row
from jaxrl.experiments.microgrid import tuning
from jaxrl.experiments.microgrid.controllers import MPC, Rule
from jaxrl.experiments.microgrid.lumped import Lumped
from jaxrl.experiments.microgrid.stores import Stores
from jaxrl.types import Carry, Policy
from jaxrl.utils import cores

COMFORT = ("cold_degree_hours", "warm_degree_hours")  # outside the band, for the mean house
MEASURES = ("return", *COMFORT, *PARTS)
RETAILER = 8  # the market's price, no battery, and the houses on their thermostats
RANDOM = -1

Player = Callable[[Array, int], tuple[Policy, Carry]]  # a pytree, so that it can be traced


class Operator(NamedTuple):
    """Who plays, and in which grid. `player(day, episodes)` returns a policy and its carry."""

    name: str
    env: Microgrid
    env_params: Params
    player: Player


def grid_of(agent: Agent) -> Microgrid:
    return cast(Microgrid, agent.env)


def trained(agent: Agent, state: State) -> Operator:
    return Operator("agent", grid_of(agent), agent.env_params, Partial(_agent, agent, state))


def planned(env: Microgrid, env_params: Params, actions: np.ndarray) -> Operator:
    """Returns the operator that plays `actions[day, hour]`, whatever it sees."""
    return Operator("plan", env, env_params, Partial(_script, actions))


def baselines(
    env: Microgrid, env_params: Params, key: Array, days: list[int], tune_on: Sequence[int] = ()
) -> tuple[list[Operator], int]:
    """Returns the operators to compare with, and the best constant action on those days.

    `rule` and `mpc` are first fitted to any days to `tune_on`. All share one
    program, as compiling the grid takes longer than playing them all.
    """
    episodes = episodes_for(days)
    controllers: dict[str, Any] = {}
    if env_params.accounts:
        grid = Lumped(env.houses, env.loads, env_params)
        controllers = {"rule": Rule(grid), "mpc": MPC(Stores(grid))}
        if tune_on:
            controllers = {k: tuned(env, env_params, x, tune_on) for k, x in controllers.items()}

    def operator(name: str, actions: ArrayLike = RANDOM, place: int = 0) -> Operator:
        players = [Partial(_constant, np.broadcast_to(actions, episodes)), *controllers.values()]
        return Operator(name, env, env_params, Partial(_one_of, players, place))

    def returns(actions: ArrayLike) -> np.ndarray:
        return _by_episode(operator("", actions), key, days)[..., 0].mean(0)

    actions = np.arange(NUM_ACTIONS)
    if len(days) > 16:  # four episodes of so many days tell most actions apart
        rough = np.array([returns(x) for x in actions.repeat(4).reshape(-1, episodes)])
        actions = np.union1d(RETAILER, rough.reshape(-1, 4).mean(1).argsort()[-4:])
    best = int(max(actions, key=lambda action: returns(action).mean()))
    fixed = {"random": RANDOM, "retailer": RETAILER, "best_constant": best}
    found = [operator(name, action) for name, action in fixed.items()]
    return found + [operator(name, place=i) for i, name in enumerate(controllers, 1)], best


def by_day(operators: Sequence[Operator], key: Array, days: list[int]) -> pd.DataFrame:
    """Returns the mean `MEASURES` for each `day` and `policy`."""
    found = pd.concat({x.name: play(x, key, days) for x in operators}, names=["policy"])
    return found.swaplevel().sort_index(level="day", sort_remaining=False, kind="stable")


def play(operator: Operator, key: Array, days: list[int]) -> pd.DataFrame:
    """Returns the mean `MEASURES` for each `day`."""
    means = _by_episode(operator, key, days).mean(1)
    return pd.DataFrame(means, pd.Index(days, name="day"), MEASURES)


def flows(operator: Operator, key: Array, days: list[int], episodes: int) -> pd.DataFrame:
    """Returns the first of that many episodes of these days in a row, with a row for each hour."""
    return pd.DataFrame(jax.device_get(_play(*operator[1:], key, np.array(days), episodes)[1]))


def stretches(days: list[int], longest: int) -> list[list[int]]:
    """Returns sorted days, cut into episodes: at each gap, and after the `longest`."""
    runs = in_a_row(days)
    return [run[i : i + longest].tolist() for run in runs for i in range(0, len(run), longest)]


def padded(found: list[list[int]]) -> np.ndarray:
    """Returns stretches at one length, and so for one program. A day given twice counts once."""
    return np.array([np.pad(x, (0, max(map(len, found)) - len(x)), "edge") for x in found])


def euros(returns: Any, p: Params) -> Any:
    return returns * float(p.reward_cents) / 100


def episodes_for(days: list[int]) -> int:
    return max(32, math.ceil(128 / len(days)))


def tuned(env: Microgrid, env_params: Params, controller: Rule | MPC, days: Sequence[int]) -> Any:
    """The key is fixed, so that all runs on the same days meet the same opponent."""
    found = stretches(list(days), min(env_params.episode_days, tuning.DAYS))
    episodes = padded(found[:: math.ceil(len(found) / tuning.EPISODES)])

    def returns(tried: Rule | MPC, part: slice) -> np.ndarray:
        def total(own: np.ndarray) -> float:
            sums, _ = _play(env, env_params, tried, jax.random.key(0), own, 2)
            return np.asarray(sums)[: len(set(own)), :, 0].sum()

        with ThreadPoolExecutor(cores()) as threads:
            return np.array(list(threads.map(total, episodes[part])))

    return tuning.search(controller, controller.factors(), returns)


def _by_episode(operator: Operator, key: Array, days: list[int]) -> np.ndarray:
    """Returns `[days, episodes, MEASURES]`. Each day is played once, in its `stretches`."""
    found = stretches(days, operator.env_params.episode_days)

    def sums(stretch: np.ndarray) -> np.ndarray:
        return np.asarray(_play(*operator[1:], key, stretch, episodes_for(days))[0])

    with ThreadPoolExecutor(cores()) as threads:  # one such program keeps only one core busy
        each = threads.map(sums, padded(found))
    return np.concatenate([x[: len(own)] for x, own in zip(each, found, strict=True)])


@partial(jax.jit, static_argnums=(0, 5))
def _play(
    env: Microgrid, env_params: Params, player: Player, key: Array, days: Array, episodes: int
) -> tuple[Array, dict[str, Array]]:
    """Returns each day's sums, `[days, episodes, MEASURES]`, and the first episode's hours."""
    reset_key, key = jax.random.split(jax.random.fold_in(key, days[0]))
    params = env.evaluation_params(env_params).replace(days=days)
    policy, carry = player(days[0], episodes)
    envs = rollout.start(env, params, reset_key, episodes, carry)
    _, batch = rollout.collect(env, params, policy, key, envs, HOURS * len(days))
    hours = jnp.stack([batch.reward, *(batch.info[name] for name in MEASURES[1:])], -1)
    first = {name: x[:, 0] for name, x in (batch.info | {"reward": batch.reward}).items()}
    return hours.reshape(len(days), HOURS, episodes, -1).sum(1), first


def _one_of(players: list, place: Array, day: Array, episodes: int) -> tuple[Policy, Carry]:
    """Returns the policy of `players[place]`. Each keeps its own carry."""
    policies, starts = zip(*(player(day, episodes) for player in players), strict=True)

    def play_as(i: int, key: Array, carries: tuple, obs: Array, first: Array) -> tuple:
        carry, *rest = policies[i](key, carries[i], obs, first)
        return (*carries[:i], carry, *carries[i + 1 :]), *rest

    branches = [partial(play_as, i) for i in range(len(players))]
    return partial(jax.lax.switch, place, branches), starts


def _agent(agent: Agent, state: State, day: Array, episodes: int) -> tuple[Policy, Carry]:
    return agent.policy(state), agent.initial_carry(episodes)


def _script(actions: Array, day: Array, episodes: int) -> tuple[Policy, Carry]:
    def policy(key: Array, time: Array, obs: Array, first: Array) -> tuple:
        return time + 1, actions[day + time // HOURS, time % HOURS], *jnp.zeros((2, episodes))

    return policy, jnp.zeros(episodes, int)


def _constant(action: Array, day: Array, episodes: int) -> tuple[Policy, Carry]:
    """Returns the policy that always plays each episode's `action`, which may be `RANDOM`."""

    def policy(key: Array, carry: Carry, obs: Array, first: Array) -> tuple:
        drawn = jax.random.randint(key, (episodes,), 0, NUM_ACTIONS)
        return carry, jnp.where(action == RANDOM, drawn, action), *jnp.zeros((2, episodes))

    return policy, ()
