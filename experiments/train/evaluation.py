"""`jaxrl evaluate`, and the loading of any command's agent."""

import os
from collections.abc import Mapping
from pathlib import Path

import jax
import pandas as pd

from jaxrl import Agent, State
from jaxrl.errors import InputError
from jaxrl.experiments.commands import Study, Training
from jaxrl.experiments.registry import COMMANDS, STUDY_OF
from jaxrl.experiments.runs import Result, agents, plots, training
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.record import Record, read_record, refuse_search
from jaxrl.experiments.runs.stored import Stored
from jaxrl.experiments.train import film
from jaxrl.experiments.train.config import Evaluate, Opening


def load(
    run_dir: str | os.PathLike,
    run: int | None = None,
    changes: Mapping[str, object] = {},
    *,
    best: bool = False,
    agent: object = None,
    env: object = None,
) -> tuple[Agent, State]:
    """Returns the agent and the state in a training command's folder; of a sweep, one `run`'s.

    `changes` are settings to replace, such as `{"env.gravity": 12}`. `best` takes the weights that
    `eval_every` kept. An `agent` or an `env` that was your own code must be given again.
    """
    study = _study(path := Path(run_dir), read_record(path))
    make = study.resolve(study.make) if study.make else agents.preset
    return Stored(path, run, best, agent=agent, env=env).load(make, changes)


def load_for(config: Opening, changes: Mapping[str, object]) -> tuple[Agent, State]:
    own = {"best": config.best, "agent": config.agent, "env": config.env}
    return load(config.run_dir, config.run, changes, **own)


def evaluate(config: Evaluate) -> Result:
    """Returns a saved agent's mean return on fresh episodes, and each of the `episodes`."""
    record = read_record(config.run_dir)
    study = _study(config.run_dir, record)
    return study.resolve(study.evaluate)(config, record) if study.evaluate else play(config, {})


def play(config: Evaluate, changes: Mapping[str, object]) -> Result:
    """Returns what `evaluate` usually does, with `changes` to the environment below the user's."""
    agent, state = load_for(config, {**changes, **config.settings()})
    key, greedy = training.evaluation_key(config.seed), not config.sample
    with agents.closing(agent):
        shoot = film.camera(agent, state) if config.record else None
        folder = Folder(config, ["episodes.csv", "returns.png", *["episode.gif"] * config.record])
        played = jax.device_get(agent.play(state, key, config.episodes or 128, greedy))
        if shoot:
            folder.write("episode.gif", film.gif(shoot(key, greedy)))

    returns = played["return"]
    others = {f"info.{name}": x for name, x in played.items() if name != "return"}
    episodes = pd.DataFrame({"episode": range(len(returns)), "return": returns, **others})
    folder.write_table("episodes.csv", episodes)
    folder.write_figure("returns.png", plots.returns(returns))
    summary = {
        **training.means(agent, played),
        "eval_std": float(returns.std()),
        "episodes": len(returns),
    }
    return folder.finish(Result(summary, {"episodes": episodes}, agent, state))


def _study(run_dir: Path, record: Record) -> Study:
    kind = COMMANDS.get(record["command"])
    refuse_search(run_dir, record)
    if kind is None or not issubclass(kind, Training):
        raise InputError(f"{run_dir} holds no agent: `jaxrl {record['command']}` wrote it")
    return STUDY_OF[kind]
