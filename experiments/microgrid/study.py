"""`jaxrl microgrid train` and `evaluate`."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxrl import Agent, State
from jaxrl.envs.series import HOURS, MAX_ROWS, Series, format_days, load_series, parse_days
from jaxrl.errors import InputError
from jaxrl.experiments.generic import evaluation
from jaxrl.experiments.generic.config import Evaluate
from jaxrl.experiments.microgrid import figures, folds, operators, report, scores
from jaxrl.experiments.microgrid.config import MicrogridEvaluate, MicrogridTrain
from jaxrl.experiments.microgrid.scores import grid_of
from jaxrl.experiments.runs import Result, agents, cluster, inherit, training
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.record import CHECKPOINT, read_record, source
from jaxrl.experiments.runs.stored import Stored
from jaxrl.types import Metrics

_TRAINED = (*training.FILES, "training_days.csv", "training_days.png")
_SHARED_BY_VOTERS = (
    "env.preset",
    "env.observe_outdoor",
    "env.causal",
    "env.accounts",
    "network.hidden",
)


def train(config: MicrogridTrain) -> Result:
    """Returns the operator, its `days` beside the baselines, `metrics` and `training_days`."""
    cluster.join(config)
    series, record = asked_by(config)
    settings = record["settings"]
    test_days, plot_days = report.days_to_score(series, record["test_days"], config.plot_days)
    agent = agents.build(record | {"settings": settings | {"env.data": series}}, operators.make)
    setup = training.prepare(agent, config)
    record = agents.complete(record | {"settings": settings | {"env.data": config.data}}, agent)
    folder = Folder(config, (*_TRAINED, *report.FILES), record)
    agents.keep_data(folder, record, agent)

    trained = training.train(agent, config, folder, setup, {"training_days": _training_days})
    if len(history := trained.tables["training_days"]):
        folder.write_figure("training_days.png", figures.training_days(history, agent.env_params))
    scored = _score(
        agent, trained.state, config.seed, test_days, plot_days, folder, config.data is None
    )
    summary = scored.summary | {
        "days_overlap": has_seen(config, record, agent, test_days),
        **trained.summary,
    }
    tables = scored.tables | trained.tables
    return folder.finish(dataclasses.replace(trained, summary=summary, tables=tables))


def has_seen(config: MicrogridTrain, record: agents.Record, agent: Agent, days: list[int]) -> bool:
    """Returns whether the run, or the one that it starts from, has trained on any of those days."""
    seen = set(grid_of(agent).days)
    before = read_record(source(config.from_)[0]) if config.from_ else {}
    if before.get("train_days") and before.get("data_sha256") == record.get("data_sha256"):
        seen |= set(parse_days(before["train_days"], MAX_ROWS))
    return not seen.isdisjoint(days)


def asked_by(config: MicrogridTrain) -> tuple[Series, agents.Record]:
    """Returns the series, and the record of the agent that trains on it."""
    series, settings = load_series(config.data), config.settings()
    test = report.held_out(series, config.test_days, config.preset)
    test_days = parse_days(test, series.days, "--test-days")
    if config.train_days is None:
        train_days = sorted(set(range(series.days)) - set(test_days))
    else:
        train_days = parse_days(config.train_days, series.days, "--train-days")
    if not train_days:
        raise InputError("--test-days leaves no day to train on; give fewer, or --train-days")
    record = {
        "env": "Microgrid",
        "algo": config.algo,
        "train_days": format_days(train_days),
        "test_days": format_days(test_days),
        "settings": settings | {"env.preset": config.preset, "env.days": format_days(train_days)},
    }
    return series, inherit.attach(config, record)


def evaluate(config: MicrogridEvaluate) -> Result:
    """Returns a saved operator's `days` beside the baselines. Several A3C++ runs vote together."""
    paths = config.paths()
    runs = [read_record(path) for path in paths]
    for path, run in zip(paths, runs, strict=True):
        if run["command"] != "microgrid train":
            raise InputError(f"{path} was not written by `jaxrl microgrid train`")
        if len(paths) > 1:
            _check_can_vote(path, run, paths[0], runs[0])
    trained = [Stored(path).agent(operators.make) for path in paths]
    agent = trained[0]
    if config.data is not None:
        other = {"env.data": config.data, "env.days": None}
        agent = Stored(paths[0]).agent(operators.make, **other)
    series, test = grid_of(agent).series, config.test_days or runs[0]["test_days"]
    test_days, plot_days = report.days_to_score(series, test, config.plot_days)
    states = [x.load(path / CHECKPOINT) for x, path in zip(trained, paths, strict=True)]
    state = states[0]
    if len(states) > 1:
        kept = jax.tree.map(lambda *x: jnp.concatenate(x), *(s.memory["vote"] for s in states))
        state = state.replace(memory=state.memory | {"vote": kept})
    folder = Folder(config, report.FILES, {"test_days": format_days(test_days)})

    synthetic = config.data is None and "data_sha256" not in runs[0]
    result = _score(agent, state, config.seed, test_days, plot_days, folder, synthetic)
    # By their numbers, as another file may hold a training day under another index.
    seen = {x.series.values[day].tobytes() for x in map(grid_of, trained) for day in x.days}
    result.summary["days_overlap"] = any(series.values[d].tobytes() in seen for d in test_days)
    return folder.finish(result)


def evaluate_on_test_days(config: Evaluate, record: agents.Record) -> Result:
    """Returns `jaxrl evaluate`'s result for an operator."""
    if not (days := record["test_days"]):
        trained_on = Stored(config.run_dir, config.run).record["settings"]["env.days"]
        days = format_days(folds.block_of(parse_days(trained_on, MAX_ROWS)))
    return evaluation.play(config, {"env.days": days})


def _check_can_vote(path: Path, run: agents.Record, first_path: Path, first: agents.Record) -> None:
    if run.get("algo") != "a3c++":
        raise InputError(
            f"only runs of a3c++ vote together, and {path} is one of {run.get('algo')}"
        )
    for name in _SHARED_BY_VOTERS:
        own, other = (record.get("settings", {}).get(name, False) for record in (run, first))
        if own != other:
            raise InputError(f"{name} is {own!r} in {path}, and {other!r} in {first_path}")


def _score(
    agent: Agent,
    state: State,
    seed: int,
    test_days: list[int],
    plot_days: list[int],
    folder: Folder,
    synthetic: bool,
) -> Result:
    result = report.score(
        scores.trained(agent, state), seed, test_days, plot_days, folder, synthetic
    )
    if "vote" in state.memory:
        result.summary["voters"] = int(np.isfinite(state.memory["vote"].returns).sum())
    return dataclasses.replace(result, agent=agent, state=state)


def _training_days(metrics: Metrics, steps: int) -> pd.DataFrame:
    hours, total = (np.sum(metrics[f"days.{n}"], axis=0) for n in ("hours", "return_sum"))
    (days,) = np.nonzero(hours)
    counts, means = np.ceil(hours[days] / HOURS).astype(int), HOURS * total[days] / hours[days]
    return pd.DataFrame({"env_steps": steps, "day": days, "episodes": counts, "return": means})
