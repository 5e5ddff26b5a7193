"""`jaxrl evaluate`, and the loading of any command's agent."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from jaxrl import Agent, State
from jaxrl.envs.series import parse_days
from jaxrl.experiments import agents, configs, plots, training
from jaxrl.experiments.microgrid import operators
from jaxrl.experiments.runs import CHECKPOINT, Folder, Result, read_record
from jaxrl.experiments.sweep import command as sweep
from jaxrl.utils import InputError

__all__ = ["evaluate", "load"]

_MAKERS = {"train": agents.preset, "microgrid train": operators.make}


def load(run_dir: str | os.PathLike, run: int | None = None) -> tuple[Agent, State]:
    """Returns the agent and the state in a training command's folder; of a sweep, one `run`'s."""
    record = read_record(path := Path(run_dir))
    if record["command"] == "sweep":
        return sweep.load(path, record, run)
    if record["command"] not in _MAKERS:
        raise InputError(f"{path} holds no agent: `jaxrl {record['command']}` wrote it")
    if run is not None:
        raise InputError(f"--run is for sweeps, and {path} holds a single run")
    agent = agents.rebuild(path, record, _MAKERS[record["command"]])
    return agent, agent.load(path / CHECKPOINT)


def evaluate(config: configs.Evaluate) -> Result:
    """Returns a saved agent's mean return on fresh episodes, and each of the `episodes`."""
    agent, state = load(config.run_dir, config.run)
    if test_days := read_record(config.run_dir).get("test_days"):  # not the days it trained on
        days = np.array(parse_days(test_days, agent.env.series.days))
        agent = agent.replace(env_params=agent.env_params.replace(days=days))
    record = {"command": "evaluate", **config.flags()}
    folder = Folder(config.out, record, ["episodes.csv", "returns.png"])

    key = training.evaluation_key(config.seed)
    returns = np.asarray(agent.evaluate(state, key, config.episodes, not config.sample))
    episodes = pd.DataFrame({"episode": range(len(returns)), "return": returns})
    folder.write_table("episodes.csv", episodes)
    folder.write_figure("returns.png", plots.returns(returns))
    summary = {
        "eval_return": float(returns.mean()),
        "eval_std": float(returns.std()),
        "episodes": len(returns),
    }
    return folder.finish(Result(summary, {"episodes": episodes}, agent, state))
