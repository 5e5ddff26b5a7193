"""Many runs as one program: `vmap` of the agent's own loop, over a fixed number of slots.

Between chunks the host takes out each finished run and gives its slot to the next. Shapes stay the
same, so nothing compiles again. Each device has its own slots, and they never communicate.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec
from jax.tree_util import Partial

from jaxrl.errors import InputError
from jaxrl.runtime import capacity, parallel
from jaxrl.stages.protocol import Metrics
from jaxrl.utils import cores, select, wrap_keys

if TYPE_CHECKING:
    from jaxrl.agent import Agent
    from jaxrl.loop import State
    from jaxrl.runtime.sweeps import Plan

__all__: list[str] = []

ENVS_PER_DEVICE = 16_384  # bounds the slots, unless they are given


class Slots:
    """Trains a group of `Plan.programs`, `width` runs at a time, `chunk` updates at a time.

    Both have defaults. A short chunk suits runs that stop themselves. With `teams`, this is one of
    that many, which share the width and each train in a thread.
    """

    def __init__(
        self,
        plan: "Plan",
        group: list[int],
        width: int | None,
        mesh: Mesh,
        chunk: int = 0,
        teams: int = 1,
    ):
        self._plan, self._group, self._mesh, self._chunk = plan, group, mesh, chunk
        self._first = plan.agent(group[0])
        self._may_narrow = width is None
        if width is None:  # as few rounds as fit, and all as full
            most = mesh.size * max(1, ENVS_PER_DEVICE // self._first.num_envs)
            width = math.ceil(len(group) / math.ceil(len(group) / most))
        if width < 1:
            raise InputError(f"slots must be at least 1, not {width}")
        self.teams = min(teams, width, len(group))
        width = math.ceil(len(group) / self.teams) if width >= len(group) else width // self.teams
        self.width = math.ceil(width / mesh.size) * mesh.size
        state = jax.eval_shape(self._first._init, plan.key, 0)
        self._require(capacity.of_tree(state) * self.width / mesh.size)

        # Only the leaves that differ get a copy for each slot: a data series stays one array.
        rows = {row: jax.tree.leaves(plan.agents[row]) for row in set(map(plan.row, group))}
        self._shared, self._structure = jax.tree.flatten(self._first)
        self._swept = {
            i: {row: leaves[i] for row, leaves in rows.items()}
            for i, x in enumerate(self._shared)
            if not all(leaves[i] is x or np.array_equal(leaves[i], x) for leaves in rows.values())
        }
        self._each = jax.jit(_each, static_argnums=(0, 1), out_shardings=parallel.split(mesh))
        self._states: Any = None
        self._own: Any = None  # the swept leaves and the seed of each slot, on the devices
        self.finished: list[int] = []  # the runs that the last chunk finished
        self.updates: dict[int, int] = {}  # of each run in a slot

    def train(
        self,
        steps: float,
        horizon_steps: float,
        todo: Iterable[int] | None = None,
        stored: Callable[[int], "State | None"] = lambda run: None,
    ) -> Iterator[dict[int, Metrics]]:
        """Yields each chunk's metrics by run, `[updates]`; first, once compiled, none.

        One of several teams also yields none while its chunk runs, so that the others can start.
        A run of `todo` starts from its `stored` state, in NumPy, or else afresh.
        """
        queue = iter(self._group if todo is None else todo)
        total, horizon = map(self._first.updates_for, (steps, horizon_steps))
        init = Partial(_init, self._plan.key, horizon)
        advance = Partial(_advance(self._chunk or self._first._chunk_for(horizon)), total)
        program = self._compile(init, advance)
        self._refill(queue, init, stored)
        yield {}
        while self._live.any():
            before = parallel.to_host(self._states.updates)
            work: Callable = functools.partial(program, *self._arguments(advance, self._states)[2:])
            if self.teams > 1:
                with ThreadPoolExecutor(1) as thread:
                    work = thread.submit(_finish, work, jax.config.jax_enable_x64).result
                    self.finished = []
                    yield {}
            self._states, metrics = work()
            after, stopped, metrics = parallel.to_host(
                (self._states.updates, self._states.stopped, metrics)
            )
            ended = self._live & (stopped | (after >= total))
            self.finished = sorted(self._runs[ended].tolist())
            self.updates = {run: int(after[slot]) for run, slot in self._occupied().items()}
            yield {
                run: {name: x[slot, : after[slot] - before[slot]] for name, x in metrics.items()}
                for run, slot in self._occupied().items()
                if after[slot] > before[slot]
            }
            self._live &= ~ended
            self._refill(queue, init, stored)

    def take(self, runs: list[int], result: Partial | None = None) -> Any:
        """Returns the states of runs now in slots, or their `result(agent, state, seed)`.

        They come stacked, in NumPy, with keys as their bits.
        """
        found = self._states if result is None else self._map(result, self._states)
        slots = np.array(list(map(self._occupied().get, runs)))
        return jax.tree.map(lambda x: x[slots], parallel.to_host(found))

    def _compile(self, init: Partial, advance: Partial) -> jax.stages.Compiled:
        """Returns `advance`, compiled. If its temporaries do not fit, a default width narrows."""
        self._runs = np.full(self.width, self._group[0])
        self._live = np.zeros(self.width, bool)  # an idle slot's work is thrown away
        self._place_own()
        arguments = self._arguments(advance, self._map(init, None))
        program = parallel.compile_for(self._mesh, self._each.lower(*arguments))
        size, each = capacity.of_program(program), self.width // self._mesh.size
        (fewer,) = parallel.agree(each - capacity.fitting(each, size * self.teams))
        if fewer and self._may_narrow:
            self.width -= fewer * self._mesh.size
            return self._compile(init, advance)
        self._require(size)
        return program

    def _require(self, size: float) -> None:
        capacity.require(size * self.teams, f"{self.width * self.teams:,} slots")

    def _place_own(self) -> None:
        rows, seeds = (list(map(f, self._runs)) for f in (self._plan.row, self._plan.seed))
        swept = {i: np.array([by_row[row] for row in rows]) for i, by_row in self._swept.items()}
        self._own = parallel.place((swept, np.array(seeds, np.uint32)), parallel.split(self._mesh))

    def _occupied(self) -> dict[int, int]:
        """Returns the slot of each live run, in the runs' order."""
        return dict(sorted((int(self._runs[s]), int(s)) for s in np.flatnonzero(self._live)))

    def _refill(self, queue: Iterator[int], init: Partial, stored: Callable) -> None:
        entering = dict(zip(np.flatnonzero(~self._live), queue, strict=False))
        if not entering and self._states is not None:
            return
        self._runs[list(entering)] = list(entering.values())
        self._place_own()
        states = self._map(init, None)
        if old := {slot: x for slot, run in entering.items() if (x := stored(run)) is not None}:
            host = jax.tree.map(np.array, parallel.to_host(states))
            for slot, state in old.items():
                jax.tree.map(
                    lambda stack, x, slot=slot: operator.setitem(stack, slot, x), host, state
                )
            states = parallel.place(wrap_keys(host, states), parallel.split(self._mesh))
        if self._live.any():
            live = parallel.place(self._live.copy(), parallel.split(self._mesh))
            states = jax.jit(select, out_shardings=parallel.split(self._mesh))(
                live, self._states, states
            )
        self._states = states
        self._live[list(entering)] = True

    def _map(self, function: Partial, states: Any) -> Any:
        return self._each(*self._arguments(function, states))

    def _arguments(self, function: Partial, states: Any) -> tuple[Any, ...]:
        return self._mesh, self._structure, (function, self._shared), (*self._own, states)


def _finish(work: Callable[[], Any], x64: bool) -> Any:
    with jax.enable_x64(x64):  # a thread does not inherit it
        return jax.block_until_ready(work())


def _each(mesh: Mesh, structure: Any, shared: Any, own: Any) -> Any:
    """Returns `function(agent, state, seed)` for every slot."""

    def one(shared: Any, own: Any) -> Any:
        (function, leaves), (swept, seed, state) = shared, own
        agent = jax.tree.unflatten(structure, [swept.get(i, x) for i, x in enumerate(leaves)])
        return function(agent, state, seed)

    def every(shared: Any, own: Any) -> Any:
        if len(own[1]) > 1:
            return jax.vmap(one, (None, 0))(shared, own)
        # An axis of one would only make XLA copy the arrays between layouts.
        return jax.tree.map(
            lambda x: jnp.expand_dims(x, 0), one(shared, jax.tree.map(lambda x: x[0], own))
        )

    split = PartitionSpec(parallel.AXIS)
    specs: Any = {"in_specs": (PartitionSpec(), split), "out_specs": split, "check_vma": False}
    return jax.shard_map(every, mesh=mesh, **specs)(shared, own)


# What the slots run stands at the top level, so that a second sweep finds it compiled.


def _init(key: Array, horizon: Array, agent: "Agent", _: None, seed: Array) -> "State":
    return agent._init(jax.random.fold_in(key, seed), horizon)


@functools.cache
def _advance(chunk: int) -> Callable:
    return lambda total, agent, state, seed: agent.train(state, chunk, total)


def in_teams(
    plan: "Plan", group: list[int], width: int | None, mesh: Mesh, chunk: int, steps: float
) -> Iterator[tuple[Slots, dict[int, Metrics]]]:
    """Yields what `Slots.train` does, and from which slots. A lone CPU gets a team for each core,
    as XLA cannot keep two cores busy with one program of small arrays."""
    alone = mesh.size == 1 and mesh.devices.flat[0].platform == "cpu"
    make = functools.partial(Slots, plan, group, width, mesh, chunk, cores() if alone else 1)
    first, queue = make(), iter(group)
    teams = [first, *(make() for _ in range(first.teams - 1))]
    for turns in itertools.zip_longest(*(x.train(steps, steps, queue) for x in teams)):
        yield from ((x, turn) for x, turn in zip(teams, turns, strict=True) if turn is not None)
