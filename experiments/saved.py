"""The agent in any training command's folder: to `load`, `evaluate` or `export`."""

import os
from collections.abc import Mapping
from pathlib import Path

from jaxrl import Agent, State
from jaxrl.errors import InputError, refuse_url
from jaxrl.experiments import generic
from jaxrl.experiments.commands import Study, Training
from jaxrl.experiments.generic.config import Opening, require_exporter
from jaxrl.experiments.registry import COMMANDS, STUDY_OF
from jaxrl.experiments.runs import agents
from jaxrl.experiments.runs.record import Record, read_record, refuse_search
from jaxrl.experiments.runs.stored import Stored

__all__ = ["evaluate", "export", "export_policy", "load"]  # noqa: F822
__getattr__ = generic.STUDY.export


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
    study = study_of(path := Path(run_dir), read_record(path))
    make = study.resolve(study.make) if study.make else agents.preset
    return Stored(path, run, best, agent=agent, env=env).load(make, changes)


def export_policy(agent: Agent, state: State, path: str | os.PathLike) -> None:
    """Writes the file that `jaxrl export` would, with no run's folder. It ends in .onnx or .jax."""
    from jaxrl.experiments.generic import exporting  # which imports this module

    refuse_url(path)
    if (format := Path(path).suffix.lower()[1:]) not in ("onnx", "jax"):
        raise InputError(f"a policy's file ends in .onnx or .jax, and {path} does not")
    require_exporter(format)
    Path(path).write_bytes(exporting.as_format(agent, state, format)[0])


def load_for(config: Opening, changes: Mapping[str, object]) -> tuple[Agent, State]:
    own = {"best": config.best, "agent": config.agent, "env": config.env}
    return load(config.run_dir, config.run, changes, **own)


def study_of(run_dir: Path, record: Record) -> Study:
    kind = COMMANDS.get(record["command"])
    refuse_search(run_dir, record)
    if kind is None or not issubclass(kind, Training):
        raise InputError(f"{run_dir} holds no agent: `jaxrl {record['command']}` wrote it")
    return STUDY_OF[kind]
