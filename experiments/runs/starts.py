"""`--from`: the trained weights with which a command's runs begin."""

import warnings
from collections.abc import Callable

import jax
import numpy as np

from jaxrl import Agent
from jaxrl.core import parts
from jaxrl.core.action_range import ActionRange
from jaxrl.errors import InputError
from jaxrl.experiments.commands import Training
from jaxrl.experiments.runs import agents, inherit
from jaxrl.experiments.runs import record as records
from jaxrl.experiments.runs.record import Record
from jaxrl.experiments.runs.stored import Stored
from jaxrl.runtime import arrays, storage, warm_start

# The settings that only give a weight its first value: that weight, and how it follows.
_FIRST_VALUES = {"sac.temperature": ("params.sac.log_temperature", np.log)}


def for_agents(
    config: Training, agent: Agent, run: int | None = None, check: bool = True
) -> Callable[[Agent], arrays.Arrays]:
    """Returns what gives `Agent.init` its `start`, for any that differs from `agent` in floats.

    A sweep's `run` is --from-run by default. With `check`, a start that does not suit is refused.
    """
    path, best = records.source(config.from_ or "")
    stored = Stored(path, config.from_run if run is None else run, best, flag="--from-run")
    shapes = jax.eval_shape(lambda key: arrays.of(agent.init(key)), key := jax.random.key(0))
    found, then = stored.arrays(shapes, agent), stored.record.get("settings", {})
    try:
        found = warm_start.offered(agent, found)
        if check:
            jax.eval_shape(lambda key: agent.init(key, start=found), key)
            _check_plays(then, agent)
            _compare_bounds(stored, found, agent)
    except InputError as error:
        raise InputError(f"--from {path}: {error}. Give the same flags as that run had") from error

    def start(agent: Agent) -> arrays.Arrays:
        """A first value that has been changed replaces what was learned from the source's."""
        now, anew = parts.read(agent), {}
        for name, (weight, of) in _FIRST_VALUES.items():
            if weight in found and name in now and now[name] != then.get(name):
                anew[weight] = of(np.asarray(now[name]))
        return {**found, **anew}

    return start


def for_rows(
    config: Training, record: Record, rows: list[agents.Row], made: list[Agent], seeds: range
) -> Callable[[int], arrays.Arrays] | None:
    """Returns what gives each run of a sweep its start.

    From another sweep, it is the run of the same seed, task, method and swept settings.
    """
    if config.from_ is None:
        return None
    source = records.read_record(path := records.source(config.from_)[0])
    if "rows" not in source or config.from_run is not None:
        programs = {jax.tree.structure(agent): agent for agent in made}
        starts = {structure: for_agents(config, agent) for structure, agent in programs.items()}
        return lambda run: starts[jax.tree.structure(agent := made[run // len(seeds)])](agent)

    count, first = source["seeds"], source["seed"]
    if seeds[0] < first or seeds[-1] >= first + count:
        raise InputError(
            f"--from {path} has seeds {first} to {first + count - 1}; "
            "give those, or choose one run for all with --from-run"
        )
    theirs = [inherit.match(source, records.of_row(record, row), path) for row in rows]

    def start(run: int, check: bool = False) -> arrays.Arrays:
        row, seed = divmod(run, len(seeds))
        number = theirs[row] * count + seeds[seed] - first
        return for_agents(config, made[row], number, check)(made[row])

    distinct = {(theirs[row], jax.tree.structure(agent)): row for row, agent in enumerate(made)}
    for row in distinct.values():
        start(row * len(seeds), check=True)
    return start


def _check_plays(then: agents.Row, agent: Agent) -> None:
    """Refuses settings with which the weights would play wrongly."""
    for name, now in storage.playing(agent).items():
        if then.get(name, now) != now:
            raise InputError(f"it had {name}={then[name]}, and would play wrongly without")


def _compare_bounds(stored: Stored, found: arrays.Arrays, agent: Agent) -> None:
    if "action_range.radius" in found and (
        bounds := ActionRange.of_boxes(agent.env.action_space(agent.env_params))
    ):
        now = arrays.of({"action_range": bounds})
        if not all(np.allclose(found[name], x) for name, x in now.items()):
            warnings.warn(
                f"the actions had other bounds in {stored.path}, and its policy keeps their scale",
                stacklevel=1,
            )
