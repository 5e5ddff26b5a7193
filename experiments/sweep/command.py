"""Runs a sweep from its flags, and opens one of its runs again."""

import os
from pathlib import Path
from typing import Any

import jax

from jaxrl import Agent, State
from jaxrl.envs.files.text import read_json
from jaxrl.errors import InputError
from jaxrl.experiments.runs import Result, agents, cluster, training
from jaxrl.experiments.runs.archive import Archive
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.sweep import driver, report
from jaxrl.experiments.sweep.config import Sweep
from jaxrl.experiments.train.command import record_of
from jaxrl.runtime import parallel
from jaxrl.runtime.plan import Plan, Row, table
from jaxrl.runtime.slots import Slots
from jaxrl.utils import wrap_keys

__all__: list[str] = []

_FILES = ("metrics.csv", "results.csv", "settings.csv", "curves.png", "scores.png")


def sweep(config: Sweep) -> Result:
    """Returns each run's `results` and `metrics`, and the interquartile means of the `settings`.

    With an `out` the metrics stay in their file, which may be large.
    """
    cluster.join(config)
    asked, rows = record_of(config), _rows(config)
    made = agents.build_rows(asked, rows)
    seeds = range(config.seed, config.seed + config.seeds)
    plan = Plan(made, jax.random.key(training.TRAINING), seeds)
    for agent in made:
        agent.updates_for(config.steps)
    for group in plan.programs():  # slots that cannot fit are refused before the folder is made
        Slots(plan, group, config.slots, parallel.mesh())
    record = agents.complete(asked, *made) | {"rows": rows}
    folder = Folder(config, _FILES, record)
    agents.keep_data(folder, record, made[0])
    with folder.locked():
        archive, log, watch = driver.train(plan, config, folder)

    rows = _filled(rows, made)
    results = report.by_run(plan, rows, archive.entries).astype({"eval_return": float})
    settings = report.by_setting(rows, results)
    folder.write_table("results.csv", results)
    folder.write_table("settings.csv", settings)
    if folder.writable:
        report.draw(folder, rows, results, settings, log)
    best = report.best(settings)[["iqm", "diverged"]].itertuples()
    summary = {
        "best": [{**rows[row], "iqm": iqm, "diverged": lost} for row, iqm, lost in best],
        "runs": len(plan),
        "diverged": int(results["diverged"].sum()),
        "programs": len(plan.programs()),
        "devices": jax.device_count(),
        **watch.timings(int(results["env_steps"].sum())),
    }
    tables = {"results": results, "settings": settings}
    return folder.finish(Result(summary, tables | ({} if config.out else {"metrics": log.read()})))


def load(
    run_dir: Path, record: dict[str, Any], run: int | None, changes: Row
) -> tuple[Agent, State]:
    """Returns one run of a stored sweep."""
    count = len(record["rows"]) * record["seeds"]
    if run is None or not 0 <= run < count:
        raise InputError(f"{run_dir} holds a sweep; choose a run with --run, from 0 to {count - 1}")
    row = record["rows"][run // record["seeds"]]

    def read(agent: Agent) -> State:
        if (state := Archive(run_dir).state(run, agent)) is None:
            raise InputError(f"{run_dir} holds no checkpoint of run {run} yet")
        return wrap_keys(jax.device_put(state), jax.eval_shape(agent.init, jax.random.key(0)))

    own = record | {"settings": record["settings"] | row}
    return agents.load(run_dir, own, agents.preset, changes, read)


def _rows(config: Sweep) -> list[Row]:
    listed: Any = config.rows
    if isinstance(listed, str | os.PathLike):
        listed = read_json(listed)
        listed = listed.get("rows") if isinstance(listed, dict) else listed  # a sweep's config.json
        if not isinstance(listed, list):
            raise InputError(f'{config.rows}: it must hold a list, such as [{{"lam": 0.9}}]')
    rows = table(config.axes(), listed)
    for name in config.settings():
        if any(name in row for row in rows):
            raise InputError(f"{name} may be set or swept, but not both")
    if any("env.data" in row for row in rows):
        raise InputError("env.data cannot be swept; give one file with --set")
    return rows


def _filled(rows: list[Row], made: list[Agent]) -> list[Row]:
    """Returns the rows with every name that any has, and the values as their agents took them."""
    names = dict.fromkeys(name for row in rows for name in row)
    taken = ({**row, **agent.settings()} for row, agent in zip(rows, made, strict=True))
    return [{name: values.get(name) for name in names} for values in taken]
