"""`jaxrl sweep`: many seeds and settings, and what they show."""

import os
import textwrap
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxrl import Agent, State, parallel, sweeps
from jaxrl.envs.tables import read_json
from jaxrl.experiments import agents, cluster, configs, generic, plots, statistics, training
from jaxrl.experiments.archive import Archive
from jaxrl.experiments.progress import Watch
from jaxrl.experiments.runs import Folder, Log, Result
from jaxrl.sweeps import Plan, Row, Slots
from jaxrl.utils import InputError, wrap_keys

__all__ = ["sweep"]

_FILES = ("metrics.csv", "results.csv", "settings.csv", "curves.png", "scores.png")
_SHOWN = 10  # settings in a picture: the best


def sweep(config: configs.Sweep) -> Result:
    """Returns the `results` of each run, and the interquartile mean of each of the `settings`."""
    cluster.join(config)
    asked = generic.record_of(config, "sweep")
    listed = read_json(config.rows) if isinstance(config.rows, str | os.PathLike) else config.rows
    if isinstance(config.rows, str | os.PathLike) and not isinstance(listed, list):
        raise InputError(f'{config.rows}: it must hold a list, such as [{{"lam": 0.9}}]')
    rows = sweeps.table(config.axes(), listed)
    names = list(dict.fromkeys(name for row in rows for name in row))
    for name in {*names} & {*asked["settings"], "env.data"}:
        raise InputError(f"{name} can be set or swept, and a data file only set")

    made = agents.build_rows(asked, rows)
    plan = Plan(
        made, jax.random.key(training.TRAINING), range(config.seed, config.seed + config.seeds)
    )
    for agent in made:
        agent.updates_for(config.steps)
    record = agents.complete(asked, *made) | {"seeds": config.seeds, "rows": rows}
    folder = Folder(config.out, record, _FILES, config.resume)
    agents.keep_data(folder, record, made[0])
    with folder.locked():
        archive, log, watch = _train(plan, config, folder)

    values = [
        {n: a.settings().get(n, row.get(n)) for n in names}
        for a, row in zip(made, rows, strict=True)
    ]
    results = pd.DataFrame(
        {
            "run": run,
            "seed": plan.seed(run),
            **values[plan.row(run)],
            "eval_return": entry.eval_return,
            "env_steps": _steps(plan, run, entry.updates),
            "diverged": entry.diverged,
        }
        for run, entry in sorted(archive.entries.items())
    ).astype({"eval_return": float})
    folder.write_table("results.csv", results)
    settings = _compare(values, results, log, folder)
    best = settings.sort_values("iqm", ascending=False, kind="stable").head(_SHOWN)
    summary = {
        "best": [
            values[row] | {"iqm": iqm, "diverged": diverged}
            for row, iqm, diverged in best[["iqm", "diverged"]].itertuples()
        ],
        "runs": len(plan),
        "diverged": int(results["diverged"].sum()),
        "programs": len(plan.programs()),
        **watch.timings(int(results["env_steps"].sum())),
    }
    tables = {"results": results, "settings": settings}
    return folder.finish(Result(summary, tables | ({} if config.out else {"metrics": log.read()})))


def load(run_dir: Path, record: dict[str, Any], run: int | None) -> tuple[Agent, State]:
    """Returns one run of a stored sweep."""
    count = len(record["rows"]) * record["seeds"]
    if run is None or not 0 <= run < count:
        raise InputError(f"{run_dir} holds a sweep; choose a run with --run, from 0 to {count - 1}")
    agent = agents.rebuild(run_dir, record, **record["rows"][run // record["seeds"]])
    if (state := Archive(run_dir).state(run, agent)) is None:
        raise InputError(f"{run_dir} holds no checkpoint of run {run} yet")
    return agent, wrap_keys(jax.device_put(state), jax.eval_shape(agent.init, jax.random.key(0)))


def _train(plan: Plan, config: configs.Sweep, folder: Folder) -> tuple[Archive, Log, Watch]:
    archive = Archive(folder.path)
    folder.check_checkpoint(archive.number)
    if not parallel.alike(config.slots or 0):
        raise InputError("the processes were given different --slots")
    note = archive.note or {"horizon_steps": float(config.steps), "log": 0, "seconds": [0.0, 0.0]}
    furthest = max((_steps(plan, r, e.updates) for r, e in archive.entries.items()), default=0)
    folder.check_steps(config.steps, note["horizon_steps"], furthest)
    watch, log = Watch(config, note["seconds"]), Log(folder, "metrics.csv", note["log"])
    goals = [plan.agent(run).updates_for(config.steps) for run in range(len(plan))]
    made = [
        archive.entries[run].updates if run in archive.entries else 0 for run in range(len(plan))
    ]
    stopped = {run for run, entry in archive.entries.items() if entry.stopped}
    steps, total = (sum(_steps(plan, run, n) for run, n in enumerate(x)) for x in (made, goals))

    def save(slots: Slots | None = None) -> None:
        if (
            folder.path
            and slots
            and (going := [r for r in slots.updates if r not in slots.finished])
        ):
            archive.add(going, slots.take(going))
        archive.commit(folder, note | {"log": log.sync(), "seconds": watch.seconds()})

    def stored(run: int) -> State | None:
        return archive.state(run, plan.agent(run))

    with watch:
        for group in plan.programs():
            todo = [run for run in group if made[run] < goals[run] and run not in stopped]
            if not todo:
                continue
            slots = Slots(plan, group, config.slots, parallel.mesh())
            chunks = slots.train(config.steps, note["horizon_steps"], todo, stored)
            next(chunks)
            folder.begin()
            watch.begin(steps, total)
            for reports in chunks:
                rows = []
                for run, metrics in reports.items():
                    steps += _steps(plan, run, len(metrics["loss"]))
                    where = {"run": run, "seed": plan.seed(run), "update": slots.updates[run]}
                    where["env_steps"] = _steps(plan, run, slots.updates[run])
                    rows.append(where | training.summarize(metrics))
                table = pd.DataFrame(rows)
                log.add(
                    table.assign(**watch.lap(steps, table["return"].mean() if rows else np.nan))
                )
                if slots.finished:
                    scores = slots.take(slots.finished, jax.tree_util.Partial(_score))
                    archive.add(slots.finished, slots.take(slots.finished), scores)
                watch.save_if_due(partial(save, slots))
        save()
    return archive, log, watch


def _score(agent: Agent, state: State, seed: Array) -> Array:
    return agent.evaluate(state, training.evaluation_key(seed)).mean()


def _steps(plan: Plan, run: int, updates: int) -> int:
    return updates * plan.agent(run).num_envs * plan.agent(run).num_steps


def _compare(values: list[dict], results: pd.DataFrame, log: Log, folder: Folder) -> pd.DataFrame:
    """Returns each setting's interquartile mean and its interval, and draws the best."""
    scores = results["eval_return"].to_numpy().reshape(len(values), -1)
    seeds = scores.shape[1]
    low, high = statistics.interval(scores.T, statistics.iqm)
    diverged = results["diverged"].to_numpy().reshape(scores.shape).sum(1)
    table = pd.DataFrame(values).assign(
        iqm=statistics.iqm(scores.T), low=low, high=high, seeds=seeds, diverged=diverged
    )
    folder.write_table("settings.csv", table)
    if not folder.writable:
        return table

    best = table.sort_values("iqm", ascending=False, kind="stable").head(_SHOWN)
    labels = [_label(values[row], diverged[row]) for row in best.index]
    which = f"the best {len(best)} of {len(table)} settings, " * (len(best) < len(table))
    title = f"Fresh episodes: {which}{seeds} seeds"
    folder.write_figure("scores.png", plots.scores(labels, best, list(scores[best.index]), title))
    metrics = log.read(["run", "env_steps", "return"])
    bands = [statistics.band(metrics[metrics["run"] // seeds == row]) for row in best.index]
    title = f"Mean and 95% bootstrap interval: {which}{seeds} seeds"
    folder.write_figure("curves.png", plots.curves(dict(zip(labels, bands, strict=True)), title))
    return table


def _label(row: Row, diverged: int) -> str:
    shown = [
        f"{name}={x:.4g}" if isinstance(x, float) else f"{name}={x}" for name, x in row.items()
    ]
    return textwrap.fill(
        ", ".join(shown or ["all runs"]) + f" ({diverged} diverged)" * bool(diverged), 44
    )
