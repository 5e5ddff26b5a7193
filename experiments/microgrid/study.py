"""`jaxrl microgrid train` and `evaluate`."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from jaxrl import Agent, State
from jaxrl.envs.series import Series, format_days, load_series, parse_days
from jaxrl.experiments import agents, cluster, configs, training
from jaxrl.experiments.microgrid import figures, operators, scores
from jaxrl.experiments.runs import CHECKPOINT, Folder, Result, read_record
from jaxrl.stages import Metrics
from jaxrl.utils import InputError

__all__ = ["evaluate", "train"]

_SCORED = ("days.csv", "days.png", "flows_day_*.png")
_TRAINED = (*training.FILES, "training_days.csv", "training_days.png")
_HAS_A_FLAG = {"env.data": "--data", "env.preset": "--preset", "env.days": "--train-days"}


def train(config: configs.MicrogridTrain) -> Result:
    """Returns the operator, its `days` beside the baselines, `metrics` and `training_days`."""
    cluster.join(config)
    series, settings = load_series(config.data), config.settings()
    for name in _HAS_A_FLAG.keys() & settings.keys():
        raise InputError(f"--set {name}: use {_HAS_A_FLAG[name]}")
    test_days, plot_days = _days_to_score(series, config.test_days, config.plot_days)
    if config.train_days is None:
        train_days = sorted(set(range(series.days)) - set(test_days))
    else:
        train_days = parse_days(config.train_days, series.days, "--train-days")
    if not train_days:
        raise InputError("--test-days leaves no day to train on; give fewer, or --train-days")

    settings |= {"env.preset": config.preset, "env.days": format_days(train_days)}
    record = {
        "command": "microgrid train",
        "env": "Microgrid",
        **{flag: getattr(config, flag) for flag in ("algo", "seed", "steps")},
        "test_days": format_days(test_days),
    }
    agent = agents.build(record | {"settings": settings | {"env.data": series}}, operators.make)
    devices = training.devices_for(agent, config)
    record = agents.complete(record | {"settings": settings | {"env.data": config.data}}, agent)
    folder = Folder(config.out, record, (*_TRAINED, *_SCORED), config.resume)
    agents.keep_data(folder, record, agent)

    trained = training.train(agent, config, folder, devices, {"training_days": _training_days})
    if len(history := trained.tables["training_days"]):
        folder.write_figure("training_days.png", figures.training_days(history))
    scored = _score(agent, trained.state, config.seed, test_days, plot_days, folder)
    summary = scored.summary | {
        "days_overlap": not set(train_days).isdisjoint(test_days),
        "synthetic": config.data is None,
        **trained.summary,
    }
    tables = scored.tables | trained.tables
    return folder.finish(dataclasses.replace(trained, summary=summary, tables=tables))


def evaluate(config: configs.MicrogridEvaluate) -> Result:
    """Returns a saved operator's `days` beside the baselines."""
    run = read_record(config.run_dir)
    if run["command"] != "microgrid train":
        raise InputError(f"{config.run_dir} was not written by `jaxrl microgrid train`")
    trained = agents.rebuild(config.run_dir, run, operators.make)
    state = trained.load(Path(config.run_dir, CHECKPOINT))
    agent = trained
    if config.data is not None:
        other = {"env.data": config.data, "env.days": None}
        agent = agents.rebuild(config.run_dir, run, operators.make, **other)
    series = agent.env.series
    test_days, plot_days = _days_to_score(
        series, config.test_days or run["test_days"], config.plot_days
    )
    record = {"command": "microgrid evaluate", **config.flags()}
    folder = Folder(config.out, record | {"test_days": format_days(test_days)}, _SCORED)

    result = _score(agent, state, config.seed, test_days, plot_days, folder)
    # By their numbers, as another file may hold a training day under another index.
    seen = {trained.env.series.values[day].tobytes() for day in trained.env.days}
    result.summary["days_overlap"] = any(series.values[d].tobytes() in seen for d in test_days)
    result.summary["synthetic"] = config.data is None and "data_sha256" not in run
    return folder.finish(result)


def _days_to_score(series: Series, test: str, plot: str | None) -> tuple[list[int], list[int]]:
    test_days = parse_days(test, series.days, "--test-days")
    plot_days = test_days[:1] if plot is None else parse_days(plot, series.days, "--plot-days")
    return test_days, plot_days


def _score(
    agent: Agent,
    state: State,
    seed: int,
    test_days: list[int],
    plot_days: list[int],
    folder: Folder,
) -> Result:
    key = training.evaluation_key(seed)
    days, best = scores.by_day(agent, state, key, test_days)
    folder.write_table("days.csv", days)
    folder.write_figure("days.png", figures.days(days, best))
    for day in plot_days if folder.writable else ():
        hours = scores.flows(agent, state, key, day)
        folder.write_figure(f"flows_day_{day}.png", figures.flows(hours, agent.env_params))
    summary = {
        "test_return": float(days["return"].mean()),
        "eval_return": float(days["return"].mean()),
        "baselines": {name: float(days[name].mean()) for name in scores.BASELINES},
        "best_constant_action": best,
    }
    return Result(summary, {"days": days}, agent, state)


def _training_days(metrics: Metrics, steps: int) -> pd.DataFrame:
    episodes, total = (np.sum(metrics[f"days.{n}"], axis=0) for n in ("episodes", "return_sum"))
    (days,) = np.nonzero(episodes)
    counts, means = episodes[days].astype(int), total[days] / episodes[days]
    return pd.DataFrame({"env_steps": steps, "day": days, "episodes": counts, "return": means})
