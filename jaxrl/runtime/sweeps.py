"""A sweep from Python: its runs, and what is kept of them."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Generic

import jax
from jax import Array
from jax.sharding import Mesh
from jax.tree_util import Partial

from jaxrl.core.state import State
from jaxrl.runtime import first_state, fitting, notebook
from jaxrl.runtime.plan import Agent, Plan, Row
from jaxrl.runtime.slots import Slots
from jaxrl.types import Metrics
from jaxrl.utils import wrap_keys


def _keep(keep: Callable, agent: Agent, state: State, seed: Array) -> tuple:
    return keep(agent, state), state.diverged, state.value_scale


@dataclasses.dataclass(frozen=True, repr=False)
class Runs(Sequence, Generic[Agent]):
    """A sweep's runs. `runs[i]` is one's agent and its last state, or what `keep` made of that."""

    rows: list[Row]  # each run's settings
    seeds: list[int]  # each run's seed
    diverged: list[bool]  # whether it stopped at an update that was not finite
    _read: Callable[[int], tuple[Agent, Any]]

    def __repr__(self) -> str:
        return f"Runs({len(self)} of {len(set(self.seeds))} seeds, {sum(self.diverged)} diverged)"

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(len(self))[index]
        return list(map(self._read, chosen)) if isinstance(chosen, range) else self._read(chosen)


def sweep(
    plan: Plan[Agent],
    rows: list[Row],
    steps: float,
    width: int | None,
    keep: Callable[[Agent, State], object],
    callback: Callable[[int, Metrics], None] | None,
    mesh: Mesh,
) -> Runs[Agent]:
    """Returns all the runs of a plan. `Agent.sweep` is the way to call it."""
    kept: dict[int, tuple[tuple, int]] = {}  # a stack of results, and the run's place in it
    shapes: dict[int, object] = {}

    def train(group: list[int], show: Callable[[Metrics], None]) -> None:
        # With no one to tell, the host need look only for finished runs.
        tenth = math.ceil(plan.agent(group[0]).updates_for(steps) / 10)
        chunk = 0 if callback else min(tenth, 256)
        like = jax.eval_shape(
            lambda a: keep(a, first_state.init(a, plan.key, 0, None)), plan.agent(group[0])
        )
        shapes.update(dict.fromkeys(group, like))
        for team, reports in Slots(plan, group, width, mesh, chunk).train(steps, steps):
            for run, metrics in reports.items():
                show(metrics)
                if callback:
                    callback(run, metrics)
            if team.finished:
                stack = team.take(team.finished, Partial(_keep, Partial(keep)))
                fitting.warn_of_outliers(stack[2])
                kept.update({run: (stack, place) for place, run in enumerate(team.finished)})

    plan.check(steps)
    with notebook.bar(len(plan.seeds) * sum(x.updates_for(steps) for x in plan.agents)) as show:
        for group in plan.programs():
            train(group, show)

    def read(run: int) -> tuple[Agent, object]:
        (values, *_), place = kept[run]
        one = jax.tree.map(lambda x: jax.device_put(x[place]), values)
        return plan.agent(run), wrap_keys(one, shapes[run])

    runs = range(len(plan))
    diverged = [bool(kept[run][0][1][kept[run][1]]) for run in runs]
    return Runs([rows[plan.row(run)] for run in runs], list(map(plan.seed, runs)), diverged, read)
