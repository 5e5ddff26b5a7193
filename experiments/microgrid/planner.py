"""`jaxrl microgrid plan`: each day's actions, searched with hindsight by the cross-entropy method.

The search knows the day's wind, weather and prices, but not its devices: those are drawn anew in
each round, the same for all candidates, and the plan is scored on others again.
"""

import dataclasses
import math
import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxrl import envs
from jaxrl.envs.files.series import HOURS, format_days, load_series
from jaxrl.envs.microgrid.model import ACTION_SHAPE
from jaxrl.experiments.microgrid import report, scores
from jaxrl.experiments.microgrid.config import MicrogridPlan
from jaxrl.experiments.runs import Result, training
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.progress import progress
from jaxrl.runtime import settings

__all__: list[str] = []

ELITE = 0.1  # the share of the candidates that the next round learns from
STEP = 0.5  # how far the chances move towards theirs
# Charging starts rare. A few hours of it fill the battery, and then no one hour's flag matters.
FIRST_CHANCES = ([0.25] * 4, [0.2] * 5, [0.5] * 2, [0.9, 0.1])
DEVICES_AT_ONCE = 2**20  # bounds the days that are searched together, and so the memory


def plan(config: MicrogridPlan) -> Result:
    """Returns the `plan`, and its `days` and `comfort` beside the baselines'."""
    series, given = load_series(config.data), config.settings()
    test_days, plot_days = report.days_to_score(series, config.test_days, config.plot_days)
    own = {name.removeprefix("env."): value for name, value in given.items()}
    env, params = envs.make("Microgrid", data=series, preset=config.preset, **own)
    params.check()
    record = {
        "test_days": format_days(test_days),
        "settings": given | settings.read(params, "env."),
    }
    folder = Folder(config, ("plan.csv", *report.FILES), record)

    start, days = time.perf_counter(), sorted({*test_days, *plot_days})
    actions = np.zeros((series.days, HOURS), np.int32)
    actions[days] = search(env, params, days, config)
    seconds = time.perf_counter() - start
    table = pd.DataFrame(actions).loc[test_days].stack().rename_axis(["day", "hour"])
    table = table.rename("action").reset_index()
    folder.write_table("plan.csv", table)

    operator = scores.planned(env, params, actions)
    result = report.score(operator, config.seed, test_days, plot_days, folder)
    result.summary.update(synthetic=config.data is None, search_seconds=seconds)
    return folder.finish(dataclasses.replace(result, tables=result.tables | {"plan": table}))


def search(env: Any, params: Any, days: list[int], config: MicrogridPlan) -> np.ndarray:
    """Returns the likeliest actions after the last round, `[days, 24]`."""
    devices = len(days) * config.candidates * (env.houses + env.loads)
    size = math.ceil(len(days) / math.ceil(devices / DEVICES_AT_ONCE))
    blocks = np.pad(days, (0, -len(days) % size), "edge").reshape(-1, size)
    key, found = training.training_key(config.seed), []
    with progress(config.quiet, len(blocks) * config.rounds) as advance:
        for block in blocks:
            chances = [np.tile(np.array(x, np.float32), (size, HOURS, 1)) for x in FIRST_CHANCES]
            for number in range(config.rounds):
                round_key = jax.random.fold_in(key, number)
                chances, returns = _round(env, params, config.candidates, round_key, block, chances)
                advance(1, f"return {float(returns.mean()):.3f}")
            found.append(np.ravel_multi_index([np.argmax(x, -1) for x in chances], ACTION_SHAPE))
    return np.concatenate(found)[: len(days)]


@partial(jax.jit, static_argnums=(0, 2))
@partial(jax.vmap, in_axes=(None, None, None, None, 0, 0))
def _round(
    env: Any, params: Any, candidates: int, key: Array, day: Array, chances: list[Array]
) -> tuple[list[Array], Array]:
    """Returns the next chances of each part of each hour's action, and the elite's mean return."""
    reset_key, steps_key, *keys = jax.random.split(jax.random.fold_in(key, day), 6)
    parts = [
        jax.random.categorical(key, jnp.log(x), shape=(candidates, HOURS))
        for key, x in zip(keys, chances, strict=True)
    ]

    def play(actions: Array) -> Array:
        def hour(state: Any, step: tuple[Array, Array]) -> tuple[Any, Array]:
            _, state, reward, *_ = env.step_env(step[0], state, step[1], params)
            return state, reward

        _, state = env.reset_env(reset_key, params.replace(days=day[None]))
        return jax.lax.scan(hour, state, (jax.random.split(steps_key, HOURS), actions))[1].sum()

    returns = jax.vmap(play)(jnp.ravel_multi_index(parts, ACTION_SHAPE, mode="clip"))
    best, elite = jax.lax.top_k(returns, math.ceil(ELITE * candidates))
    moved = [
        (1 - STEP) * x + STEP * jax.nn.one_hot(part[elite], x.shape[-1]).mean(0)
        for part, x in zip(parts, chances, strict=True)
    ]
    return moved, best.mean()
