"""`jaxrl microgrid sweep`: operators of many seeds and settings, scored on the test days."""

import dataclasses
from operator import itemgetter

import jax
import numpy as np
import pandas as pd

from jaxrl import Agent, State
from jaxrl.envs.series import parse_days
from jaxrl.errors import InputError
from jaxrl.experiments.flags import CHOSEN
from jaxrl.experiments.microgrid import figures, folds, operators, scores, study
from jaxrl.experiments.microgrid.config import MicrogridSweep
from jaxrl.experiments.runs import Result, agents, cluster, training
from jaxrl.experiments.runs.archive import Archive
from jaxrl.experiments.sweep import command
from jaxrl.runtime.plan import Plan, table
from jaxrl.runtime.slots import Slots

_FILES = ("worth.png", "folds.csv", "folds.png")


def sweep(config: MicrogridSweep) -> Result:
    """Returns what `jaxrl sweep` does, with each run's mean daily return on the test days."""
    cluster.join(config)
    series, asked = study.asked_by(config)
    rows = [dict(row) for row in table(config.axes(), config.rows)]
    if config.folds:
        blocks = folds.rows(series)
        if rows not in ([{}], blocks):  # a stored sweep comes with its rows
            raise InputError("--folds sweeps the blocks alone, so it takes --set and no --grid")
        rows, axes = blocks, []
        asked |= {"train_days": None, "test_days": None}
        del asked["settings"]["env.days"]
    else:
        axes = list(dict.fromkeys(name for row in rows for name in row))
    for name in axes:
        if name in (*config.settings(), *config.reserved, *CHOSEN):
            advice = config.reserved.get(name, "it is given otherwise")
            raise InputError(f"{name} cannot be swept here: {advice}")
    settings = asked["settings"]
    loaded = asked | {"settings": settings | {"env.data": series}}
    rows, made = agents.build_rows(loaded, rows, operators.make)

    played: dict[int, pd.Series] = {}

    def test_days(agent: Agent) -> list[int]:
        if config.folds:
            return folds.block_of(scores.grid_of(agent).days)
        return parse_days(asked["test_days"], series.days, "--test-days")

    def play(run: int, state: State) -> float:
        agent, seed = made[run // config.seeds], config.seed + run % config.seeds
        operator, key = scores.trained(agent, state), training.evaluation_key(seed)
        played[run] = scores.play(operator, key, test_days(agent)).mean()
        return played[run]["return"]

    def score(plan: Plan, slots: Slots) -> np.ndarray:
        states, runs = slots.take(slots.finished), enumerate(slots.finished)
        return np.array([play(run, jax.tree.map(itemgetter(i), states)) for i, run in runs])

    asked["settings"] = settings | {"env.data": config.data}
    folder, result = command.run(config, asked, rows, made, score, _FILES)
    results, tables = result.tables["results"], dict(result.tables)
    for run in sorted(set(results["run"]) - set(played)):  # they finished before a resume
        play(run, Archive(folder.path).load(run, made[run // config.seeds]))
    runs = pd.DataFrame(played).T.sort_index()
    results["heating_eur"] = [
        scores.euros(x, made[run // config.seeds].env_params) for run, x in runs["heating"].items()
    ]
    folder.write_table("results.csv", results)
    if len(axes) == 1 and pd.api.types.is_any_real_numeric_dtype(results[axes[0]]):
        folder.write_figure("worth.png", figures.worth(results, axes[0], made[0].env_params))
    summary = result.summary | {
        "days_overlap": study.has_seen(
            config, agents.complete(asked, made[0]), made[0], test_days(made[0])
        ),
        "synthetic": config.data is None,
    }
    if config.folds:
        found = folds.table(made, runs, config.seed, config.data is not None)
        tables["folds"] = found.reset_index()
        folder.write_table("folds.csv", tables["folds"])
        folder.write_figure("folds.png", figures.folds(found, made[0].env_params))
        del summary["best"]  # blocks are not rivals
        summary = folds.summary(found) | summary
    return folder.finish(dataclasses.replace(result, summary=summary, tables=tables))
