"""`jaxrl microgrid plan`: each episode's actions, searched with hindsight.

The search knows the wind, weather and prices, but not the devices: those are drawn anew in each
round, the same for all candidates, and the plan is scored on others again. It is the cross-entropy
method; or under `accounts`, dynamic programming and then a local search.
"""

import dataclasses
import math
import time
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxrl import envs, settings
from jaxrl.envs.microgrid import Microgrid, Params
from jaxrl.envs.microgrid.model import ACTION_SHAPE
from jaxrl.envs.microgrid.state import State, end
from jaxrl.envs.series import HOURS, format_days, load_series
from jaxrl.experiments.microgrid import report, scores
from jaxrl.experiments.microgrid.config import MicrogridPlan
from jaxrl.experiments.microgrid.lumped import LEVELS, MODES, TIERS, Lumped
from jaxrl.experiments.microgrid.stores import Stores
from jaxrl.experiments.runs import Result, training
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.progress import progress

ELITE = 0.1  # the share of the candidates that the next round learns from
STEP = 0.5  # how far the chances move towards theirs
# Charging starts rare. A few hours of it fill the battery, and then no one hour's flag matters.
FIRST_CHANCES = ([0.25] * 4, [0.2] * 5, [0.5] * 2, [0.9, 0.1])
KEPT = (0.1, 0.3, 0.5, 0.7, 0.9)  # as `Stores` has it
DEVICES_AT_ONCE = 2**20  # bounds the days that are searched together, and so the memory


def plan(config: MicrogridPlan) -> Result:
    """Returns the `plan`, and its `days` and `comfort` beside the baselines'."""
    series, given = load_series(config.data), config.settings()
    test = report.held_out(series, config.test_days, config.preset)
    test_days, plot_days = report.days_to_score(series, test, config.plot_days)
    own = {name.removeprefix("env."): value for name, value in given.items()}
    env, params = envs.make("Microgrid", data=series, preset=config.preset, **own)
    params.check()
    record = {
        "test_days": format_days(test_days),
        "settings": given | settings.read(params, "env."),
    }
    folder = Folder(config, ("plan.csv", *report.FILES), record)

    start = time.perf_counter()
    actions = search(env, params, report.episodes(test_days, plot_days, params), config)
    seconds = time.perf_counter() - start
    table = pd.DataFrame(actions).loc[test_days].stack().rename_axis(["day", "hour"])
    table = table.rename("action").reset_index()
    folder.write_table("plan.csv", table)

    operator = scores.planned(env, params, actions)
    result = report.score(operator, config.seed, test_days, plot_days, folder, config.data is None)
    result.summary.update(search_seconds=seconds)
    return folder.finish(dataclasses.replace(result, tables=result.tables | {"plan": table}))


def search(
    env: Microgrid, params: Params, stretches: list[list[int]], config: MicrogridPlan
) -> np.ndarray:
    """Returns the actions `[days of the series, 24]`, which are 0 outside the `stretches`."""
    days, key = scores.padded(stretches), training.training_key(config.seed)
    devices = len(days) * config.candidates * (env.houses + env.loads)
    size = math.ceil(len(days) / math.ceil(devices / DEVICES_AT_ONCE))
    blocks = np.pad(days, [(0, -len(days) % size), (0, 0)], "edge").reshape(-1, size, days.shape[1])
    by_tables: tuple[Callable, ...] = _programmed, _amend, np.asarray
    by_chances: tuple[Callable, ...] = _chances, _cross_entropy, _likeliest
    begin, improve, settle = by_tables if params.accounts else by_chances
    found = []
    with progress(config.quiet, len(blocks) * config.rounds) as advance:
        for block in blocks:
            plans = begin(env, params, key, block)
            for number in range(config.rounds):
                round_key = jax.random.fold_in(key, number)
                plans, returns = improve(env, params, config.candidates, round_key, block, plans)
                advance(1, f"return {float(returns.mean()):.3f}")
            found += list(np.reshape(settle(plans), (size, -1, HOURS)))
    actions = np.zeros((params.series.days, HOURS), np.int32)
    for own, chosen in zip(stretches, found, strict=False):
        actions[own] = chosen[: len(own)]
    return actions


def _chances(env: Microgrid, params: Params, key: Array, days: np.ndarray) -> list[np.ndarray]:
    """Returns the first chances of each part of each hour's action."""
    shape = len(days), HOURS * days.shape[1], 1
    return [np.tile(np.array(x, np.float32), shape) for x in FIRST_CHANCES]


def _likeliest(chances: list[Array]) -> np.ndarray:
    return np.ravel_multi_index([np.argmax(x, -1) for x in chances], ACTION_SHAPE)


@partial(jax.jit, static_argnums=(0, 2))
@partial(jax.vmap, in_axes=(None, None, None, None, 0, 0))
def _cross_entropy(
    env: Microgrid, params: Params, candidates: int, key: Array, days: Array, chances: list[Array]
) -> tuple[list[Array], Array]:
    """Returns the next chances of each part of each hour's action, and the elite's mean return."""
    reset_key, steps_key, *keys = jax.random.split(jax.random.fold_in(key, days[0]), 6)
    parts = [
        jax.random.categorical(key, jnp.log(x), shape=(candidates, len(x)))
        for key, x in zip(keys, chances, strict=True)
    ]
    actions = jnp.ravel_multi_index(parts, ACTION_SHAPE, mode="clip")
    returns = _returns(env, params.replace(days=days), reset_key, steps_key, actions)
    best, elite = jax.lax.top_k(returns, math.ceil(ELITE * candidates))
    moved = [
        (1 - STEP) * x + STEP * jax.nn.one_hot(part[elite], x.shape[-1]).mean(0)
        for part, x in zip(parts, chances, strict=True)
    ]
    return moved, best.mean()


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, None, 0))
def _programmed(env: Microgrid, params: Params, key: Array, days: Array) -> Array:
    """Returns the actions that the lumped grid's tables choose, at the best of `KEPT`."""
    grid, count = Lumped(env.houses, env.loads, params.replace(days=days)), HOURS * len(days)
    obs, start = env.reset_env(key, grid.p)

    def play(kept: float) -> tuple[Array, Array]:
        stores = Stores(grid, kept=kept, reserve=0.0)
        before, hours = grid.hours(HOURS * (days[0] - 1), HOURS), grid.hours(HOURS * days[0], count)
        tables = stores.tables(before, hours, jnp.asarray(end(start)), count)

        def hour(
            now: tuple[Array, State], step: tuple
        ) -> tuple[tuple[Array, State], tuple[Array, Array]]:
            action = stores.worth(step[1], now[0][None]).argmax()
            obs, state, reward, *_ = env.step_env(step[0], now[1], action, grid.p)
            return (obs, state), (action, jnp.where(state.time <= end(start), reward, 0))

        return jax.lax.scan(hour, (obs, start), (jax.random.split(key, count), tables))[1]

    actions, rewards = jax.lax.map(play, jnp.array(KEPT))
    return actions[rewards.sum(1).argmax()]


@partial(jax.jit, static_argnums=(0, 2))
@partial(jax.vmap, in_axes=(None, None, None, None, 0, 0))
def _amend(
    env: Microgrid, params: Params, candidates: int, key: Array, days: Array, plan: Array
) -> tuple[Array, Array]:
    """Returns the plan with the best of some small changes to each day, and its last return."""
    reset_key, steps_key, *keys = jax.random.split(jax.random.fold_in(key, days[0]), 6)
    count, shape = math.ceil(candidates / len(days)), (LEVELS, TIERS, MODES)
    size = len(days), count, 1
    # A change draws one part anew in one hour, or swaps it with that of an hour soon after.
    hour = HOURS * jnp.arange(len(days))[:, None, None] + jax.random.randint(
        keys[0], size, 0, HOURS
    )
    other = jnp.minimum(hour + jax.random.randint(keys[1], size, -4, 5).clip(0), len(plan) - 1)
    which = jax.random.choice(keys[2], len(shape), size, p=jnp.array([0.2, 0.5, 0.3]))
    time, parts = jnp.arange(len(plan)), []
    for i, part in enumerate(jnp.unravel_index(plan, shape)):
        new = jnp.where(other == hour, jax.random.randint(keys[3], size, 0, shape[i]), part[other])
        changed = jnp.where(time == hour, new, jnp.where(time == other, part[hour], part))
        parts.append(jnp.where(which == i, changed, part))
    tried = jnp.ravel_multi_index(parts, shape, mode="clip")

    def returns(plans: Array) -> Array:
        return _returns(env, params.replace(days=days), reset_key, steps_key, plans)

    found = returns(jnp.concatenate([plan[None], *tried]))
    gains = (found[1:] - found[0]).reshape(size[:2])
    # The days' changes may clash, so they are added one by one, the best first, while that pays.
    merged = [plan]
    for day in jnp.argsort(-gains.max(1)):
        best = tried[day, gains[day].argmax()]
        merged.append(jnp.where(best == plan, merged[-1], best))
    found = returns(plans := jnp.stack(merged))
    return plans[found.argmax()], found.max()


def _returns(
    env: Microgrid, params: Params, reset_key: Array, steps_key: Array, plans: Array
) -> Array:
    """Returns what each of `[plans, hours]` earns, on the same devices and draws."""

    def hour(state: State, step: tuple[Array, Array]) -> tuple[State, Array]:
        _, state, reward, *_ = env.step_env(step[0], state, step[1], params)
        return state, jnp.where(state.time <= end(state), reward, 0)

    _, start = env.reset_env(reset_key, params)
    keys = jax.random.split(steps_key, plans.shape[1])
    return jax.vmap(lambda actions: jax.lax.scan(hour, start, (keys, actions))[1].sum())(plans)
