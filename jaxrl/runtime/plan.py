"""What a sweep is to run: its table of settings, and each run's agent and seed."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jax import Array

from jaxrl import rollout
from jaxrl.core.loop import Algorithm
from jaxrl.core.state import State
from jaxrl.errors import InputError
from jaxrl.runtime import first_state, refusals, warm_start
from jaxrl.runtime.arrays import Arrays

MAX_RUNS = 1_000_000
MAX_ROWS = 10_000

Row = Mapping[str, Any]
Start = State | Sequence[State] | Callable[[int], Arrays]
Agent = TypeVar("Agent", bound=Algorithm)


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


class Plan(Generic[Agent]):
    """The runs of a sweep: each seed of the first agent, then each of the next.

    A `start` is a trained state for all runs, one for each seed or run, or a function of the run.
    """

    def __init__(
        self,
        agents: Sequence[Agent],
        key: Array,
        seeds: int | Sequence[int],
        start: Start | None = None,
    ):
        given = seeds if isinstance(seeds, range) else np.asarray(seeds).tolist()
        self.seeds = range(given) if type(given) is int else given
        if not isinstance(self.seeds, range) and not (
            isinstance(given, list) and all(type(x) is int and 0 <= x < 2**32 for x in given)
        ):
            raise InputError(
                f"seeds must be a count, or whole numbers from 0 up, not {given!r:.60}"
            )
        self.agents, self.key = list(agents), key
        if not 1 <= len(self) <= MAX_RUNS:
            raise InputError(f"a sweep must have from 1 to {MAX_RUNS:,} runs, not {len(self):,}")
        self._start = [start] if isinstance(start, State) else start
        if isinstance(start, Sequence) and len(start) not in (1, len(self.seeds), len(self)):
            raise InputError(
                f"start has {len(start)} states; give one, or one for each of the "
                f"{len(self.seeds)} seeds, or of the {len(self)} runs"
            )
        if isinstance(start, Sequence) and not all(isinstance(x, State) for x in start):
            raise InputError("start must hold states; those of a sweep are [x for _, x in runs]")

    def check(self, steps: float) -> None:
        """Refuses agents that cannot be swept, or not in a new training of any `steps`."""
        agents = list({id(x): x for x in self.agents}.values())
        for agent in agents:
            refusals.impossible(agent)
            if rollout.on_host(agent.env):
                raise InputError("a host environment cannot be swept; train each run by itself")
        if steps:
            refusals.pointless(agents, steps)

    def __len__(self) -> int:
        return len(self.agents) * len(self.seeds)

    def row(self, run: int) -> int:
        return run // len(self.seeds)

    def seed(self, run: int) -> int:
        return int(self.seeds[run % len(self.seeds)])

    def agent(self, run: int) -> Agent:
        return self.agents[self.row(run)]

    def steps(self, run: int, updates: int) -> int:
        return updates * self.agent(run).num_envs * self.agent(run).num_steps

    def first_state(self, run: int, steps: float) -> State | None:
        """Returns a run's warm start, if it has one."""
        if (given := self._start) is None:
            return None
        start = given(run) if callable(given) else given[run % len(given)]
        agent, key = self.agent(run), jax.random.fold_in(self.key, self.seed(run))
        return first_state.init(
            agent, key, agent.updates_for(steps), warm_start.offered(agent, start)
        )

    def varied(self, group: list[int]) -> list[int]:
        """Returns the places of those leaves in which a program's agents differ."""
        rows = (jax.tree.leaves(self.agents[row]) for row in set(map(self.row, group)))
        return [
            place
            for place, (first, *others) in enumerate(zip(*rows, strict=True))
            if not all(x is first or np.array_equal(x, first) for x in others)
        ]

    def programs(self) -> list[list[int]]:
        """Returns the runs, in groups whose agents differ only in the values of their leaves."""
        groups: dict[tuple, list[int]] = {}
        for row, agent in enumerate(self.agents):
            leaves, structure = jax.tree.flatten(agent)
            runs = range(row * len(self.seeds), (row + 1) * len(self.seeds))
            groups.setdefault((structure, *map(np.shape, leaves)), []).extend(runs)
        return list(groups.values())


def _plain(value: object) -> object:
    """Returns an array's number as Python's, so that it is checked as a setting."""
    return np.asarray(value).item() if getattr(value, "shape", None) == () else value
