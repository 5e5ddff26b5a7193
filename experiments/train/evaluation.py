"""`jaxrl evaluate`, and the loading of any command's agent."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxrl import Agent, State
from jaxrl.errors import InputError
from jaxrl.experiments import configs
from jaxrl.experiments.mario import players
from jaxrl.experiments.mario import study as mario
from jaxrl.experiments.microgrid import operators
from jaxrl.experiments.runs import Result, agents, plots, training
from jaxrl.experiments.runs.folder import CHECKPOINT, Folder, read_record
from jaxrl.experiments.sweep import command as sweep

__all__: list[str] = []

_MAKERS = {
    "train": agents.preset,
    "microgrid train": operators.make,
    "mario train": players.make,
}


def load(
    run_dir: str | os.PathLike, run: int | None = None, changes: Mapping[str, Any] = {}
) -> tuple[Agent, State]:
    """Returns the agent and the state in a training command's folder; of a sweep, one `run`'s.

    `changes` are settings to replace, such as `{"env.gravity": 12}`.
    """
    record = read_record(path := Path(run_dir))
    if record["command"] == "sweep":
        return sweep.load(path, record, run, changes)
    if record["command"] not in _MAKERS:
        raise InputError(f"{path} holds no agent: `jaxrl {record['command']}` wrote it")
    if run is not None:
        raise InputError(f"--run is for sweeps, and {path} holds a single run")
    agent = agents.rebuild(path, record, _MAKERS[record["command"]], **changes)
    return agent, agent.load(path / CHECKPOINT)


def evaluate(config: configs.Evaluate) -> Result:
    """Returns a saved agent's mean return on fresh episodes, and each of the `episodes`."""
    record = read_record(config.run_dir)
    held_back = {"env.days": record["test_days"]} if "test_days" in record else {}
    agent, state = load(config.run_dir, config.run, held_back | config.settings())
    key, greedy = training.evaluation_key(config.seed), not config.sample
    with agents.closing(agent):
        if record["command"] == "mario train":
            folder = Folder(config, mario.SCORED)
            count = config.episodes or (1 if greedy else record["eval_episodes"])
            return folder.finish(mario.score(agent, state, key, count, greedy, folder))
        folder = Folder(config, ["episodes.csv", "returns.png"])
        returns = np.asarray(agent.evaluate(state, key, config.episodes or 128, greedy))

    episodes = pd.DataFrame({"episode": range(len(returns)), "return": returns})
    folder.write_table("episodes.csv", episodes)
    folder.write_figure("returns.png", plots.returns(returns))
    summary = {
        "eval_return": float(returns.mean()),
        "eval_std": float(returns.std()),
        "episodes": len(returns),
    }
    return folder.finish(Result(summary, {"episodes": episodes}, agent, state))
