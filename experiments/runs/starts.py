"""`--from`: the trained weights with which a command's runs begin."""

import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl import Agent
from jaxrl.errors import InputError
from jaxrl.experiments.commands import Training
from jaxrl.experiments.runs import agents
from jaxrl.experiments.runs import record as records
from jaxrl.experiments.runs.record import BEST, Record
from jaxrl.experiments.runs.stored import Stored
from jaxrl.learning import warm_start
from jaxrl.learning.action_range import ActionRange
from jaxrl.runtime import arrays, storage

__all__: list[str] = []

SHOWN = 6  # settings in a warning


def for_agent(
    config: Training, agent: Agent, asked: Collection[str] | None, run: int | None = None
) -> Any:
    """Returns what `agent.init` takes as its `start`. A sweep's `run` is --from-run by default.

    Given the names of the settings that were `asked` for, it checks that the start suits the agent.
    """
    path, best = _place(config)
    stored = Stored(path, config.from_run if run is None else run, best, flag="--from-run")
    shapes = jax.eval_shape(lambda key: arrays.of(agent.init(key)), key := jax.random.key(0))
    found = stored.arrays(shapes)
    try:
        found = warm_start.offered(agent, found)
        if asked is not None:
            jax.eval_shape(lambda key: agent.init(key, start=found), key)  # type: ignore[arg-type]
            _compare(stored, asked, agent)
            _compare_bounds(stored, found, agent)
    except InputError as error:
        raise InputError(
            f"--from {path}: {error}. Give that run's flags again, or add --config {path}"
        ) from error
    return found


def for_rows(
    config: Training, record: Record, rows: list[agents.Row], made: list[Agent], seeds: range
) -> Callable[[int], Any] | None:
    """Returns what gives each run of a sweep its start.

    From another sweep, it is the run of the same seed, task, method and swept settings.
    """
    if config.from_ is None:
        return None
    source = records.read_record(path := _place(config)[0])
    asked = {name for row in (record["settings"], *rows) for name in row}
    if "rows" not in source or config.from_run is not None:
        starts = {x: for_agent(config, a, asked) for x, a in {_kind(a): a for a in made}.items()}
        return lambda run: starts[_kind(made[run // len(seeds)])]

    count, first = source["seeds"], source["seed"]
    if seeds[0] < first or seeds[-1] >= first + count:
        raise InputError(
            f"--from {path} has seeds {first} to {first + count - 1}; "
            "give those, or choose one run for all with --from-run"
        )
    theirs = [_match(source, records.of_row(record, row), path) for row in rows]

    def start(run: int, asked: Collection[str] | None = None) -> Any:
        row, seed = divmod(run, len(seeds))
        return for_agent(config, made[row], asked, theirs[row] * count + seeds[seed] - first)

    for row in {(theirs[row], _kind(agent)): row for row, agent in enumerate(made)}.values():
        start(row * len(seeds), asked)
    return start


def _kind(agent: Agent) -> Any:
    return jax.tree.structure(agent)


def _place(config: Training) -> tuple[Path, bool]:
    """Returns the run's folder, and whether its best weights are meant."""
    path = Path(config.from_ or "")
    best = path.name == BEST and not (path / "config.json").exists()
    return path.parent if best else path, best


def _match(source: Record, wanted: Record, path: Path) -> int:
    def values(record: Record) -> dict[str, Any]:
        method = record.get("agent") or record["algo"]
        named = {"env": record["env"], "agent": method, "algo": method}
        return agents.plain(named | record["settings"])

    own, names = values(wanted), {name for row in source["rows"] for name in row}
    each = [values(records.of_row(source, row)) for row in source["rows"]]
    varied = [name for name in names if name in own and len({repr(x.get(name)) for x in each}) > 1]
    found = [row for row, x in enumerate(each) if all(x.get(k, own[k]) == own[k] for k in varied)]
    if len(found) != 1:
        raise InputError(
            f"--from {path}: {len(found)} of its settings fit a run here; give the same "
            f"{', '.join(sorted(names))}, or choose one run for all with --from-run"
        )
    return found[0]


def _compare(stored: Stored, asked: Collection[str], agent: Agent) -> None:
    """Refuses settings with which the weights would play wrongly, and tells of others."""
    then, now = stored.record.get("settings", {}), agents.plain(agent.settings(), agent)
    now = {name: list(x) if isinstance(x, tuple) else x for name, x in now.items()}
    changed = [name for name in now if then.get(name, now[name]) != now[name]]
    if wrong := [name for name in changed if name in storage.playing(agent)]:
        raise InputError(f"it had {wrong[0]}={then[wrong[0]]}, and would play wrongly without")
    if unasked := [f"{name}={then[name]}" for name in changed if name not in asked]:
        listed = ", ".join(unasked[:SHOWN]) + ", …" * (len(unasked) > SHOWN)
        warnings.warn(
            f"--from takes no settings, so this run lacks the {listed} of {stored.path}; "
            f"--config {stored.path} takes them",
            stacklevel=1,
        )


def _compare_bounds(stored: Stored, found: dict[str, Any], agent: Agent) -> None:
    if "action_range.radius" in found:
        now = arrays.of({"action_range": ActionRange.of(agent.env.action_space(agent.env_params))})
        if not all(np.allclose(found[name], x) for name, x in now.items()):
            warnings.warn(
                f"the actions had other bounds in {stored.path}, and its policy keeps their scale",
                stacklevel=1,
            )
