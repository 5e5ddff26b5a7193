"""A sweep: its table of settings, its runs, and what is kept of them."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.tree_util import Partial

from jaxrl import rollout
from jaxrl.errors import InputError
from jaxrl.runtime.slots import in_teams
from jaxrl.stages.protocol import Metrics
from jaxrl.utils import wrap_keys

if TYPE_CHECKING:
    from jaxrl.agent import Agent
    from jaxrl.loop import State

__all__: list[str] = []

MAX_RUNS = 1_000_000
MAX_ROWS = 10_000

Row = Mapping[str, Any]


def table(grid: Mapping[str, Iterable] | None, rows: Iterable[Row] | None) -> list[Row]:
    """Returns each of `rows` with each combination of the `grid`, whose last name turns fastest."""
    rows, axes = [{}] if rows is None else list(rows), {}
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise InputError('rows must be a list of one or more settings, such as [{"lam": 0.9}]')
    for name, values in (grid or {}).items():
        listed = np.iterable(values) and not isinstance(values, str)
        axes[name] = [_plain(x) for x in values] if listed else []
        if not axes[name]:
            raise InputError(f"the grid's {name} must be a list of one or more values")
        if any(name in row for row in rows):
            raise InputError(f"{name} is both in the grid and in a row")
    if (count := len(rows) * math.prod(map(len, axes.values()))) > MAX_ROWS:
        raise InputError(f"a sweep may have {MAX_ROWS:,} settings, and this one has {count:,}")
    points = [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
    return [{k: _plain(x) for k, x in row.items()} | point for row in rows for point in points]


class Plan:
    """The runs of a sweep: each seed of the first agent, then each of the next."""

    def __init__(self, agents: Sequence["Agent"], key: Array, seeds: int | Sequence[int]):
        self.seeds = seeds if isinstance(seeds, Sequence | np.ndarray) else range(seeds)
        self.agents, self.key = agents, key
        if not 1 <= len(self) <= MAX_RUNS:
            raise InputError(f"a sweep must have from 1 to {MAX_RUNS:,} runs, not {len(self):,}")
        for agent in agents:
            agent.check()
            if rollout.on_host(agent.env):
                raise InputError("a host environment cannot be swept; train each run by itself")

    def __len__(self) -> int:
        return len(self.agents) * len(self.seeds)

    def row(self, run: int) -> int:
        return run // len(self.seeds)

    def seed(self, run: int) -> int:
        return int(self.seeds[run % len(self.seeds)])

    def agent(self, run: int) -> "Agent":
        return self.agents[self.row(run)]

    def steps(self, run: int, updates: int) -> int:
        return updates * self.agent(run).num_envs * self.agent(run).num_steps

    def programs(self) -> list[list[int]]:
        """Returns the runs, in groups whose agents differ only in the values of their leaves."""
        groups: dict[Any, list[int]] = {}
        for row, agent in enumerate(self.agents):
            leaves, structure = jax.tree.flatten(agent)
            runs = range(row * len(self.seeds), (row + 1) * len(self.seeds))
            groups.setdefault((structure, *map(np.shape, leaves)), []).extend(runs)
        return list(groups.values())


def _keep(keep: Callable, agent: "Agent", state: "State", seed: Array) -> Any:
    return keep(agent, state), state.diverged


@dataclasses.dataclass(frozen=True, repr=False)
class Runs(Sequence):
    """A sweep's runs. `runs[i]` is one's agent and its last state, or what `keep` made of that."""

    rows: list[Row]  # each run's settings
    seeds: list[int]
    diverged: list[bool]  # whether it stopped at an update that was not finite
    _read: Callable[[int], tuple["Agent", Any]]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return list(map(self._read, chosen)) if isinstance(chosen, range) else self._read(chosen)


def sweep(
    plan: Plan,
    rows: list[Row],
    steps: float,
    width: int | None,
    keep: Callable[["Agent", "State"], Any],
    callback: Callable[[int, Metrics], None] | None,
    mesh: Mesh,
) -> Runs:
    """Returns all the runs of a plan. `Agent.sweep` is the way to call it."""
    kept: dict[int, tuple[Any, int]] = {}  # a stack of results, and the run's place in it
    shapes: dict[int, Any] = {}

    for group in plan.programs():
        # With no one to tell, the host need look only for finished runs.
        tenth = math.ceil(plan.agent(group[0]).updates_for(steps) / 10)
        chunk = 0 if callback else min(tenth, 256)
        like = jax.eval_shape(lambda a: keep(a, a._init(plan.key, 0)), plan.agent(group[0]))
        shapes |= dict.fromkeys(group, like)
        for slots, reports in in_teams(plan, group, width, mesh, chunk, steps):
            for run, metrics in reports.items():
                if callback:
                    callback(run, metrics)
            if slots.finished:
                stack = slots.take(slots.finished, Partial(_keep, Partial(keep)))
                kept |= {run: (stack, place) for place, run in enumerate(slots.finished)}

    def read(run: int) -> tuple["Agent", Any]:
        (values, _), place = kept[run]
        one = jax.tree.map(lambda x: jax.device_put(x[place]), values)
        return plan.agent(run), wrap_keys(one, shapes[run])

    runs = range(len(plan))
    diverged = [bool(kept[run][0][1][kept[run][1]]) for run in runs]
    return Runs([rows[plan.row(run)] for run in runs], list(map(plan.seed, runs)), diverged, read)


def _plain(value: Any) -> Any:
    """Returns an array's number as Python's, so that it is checked as a setting."""
    return value.item() if getattr(value, "shape", None) == () else value
