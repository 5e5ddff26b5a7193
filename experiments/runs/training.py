"""One agent's training as a command runs it: its chunks, its checkpoint and its result."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import jax
import pandas as pd
from jax import Array

from jaxrl import Agent, State
from jaxrl.core import episode_metrics
from jaxrl.experiments.commands import Training
from jaxrl.experiments.runs import Result, evaluations, plots, starts
from jaxrl.experiments.runs.driver import Driver, Note, check, drive, is_new
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.loggers import Row
from jaxrl.experiments.runs.record import CHECKPOINT
from jaxrl.runtime import fitting, parallel, storage
from jaxrl.runtime.arrays import Arrays
from jaxrl.types import Metrics

FILES = ("metrics.csv", "training.png")
TRAINING, EVALUATION = 0, 1  # the roots into which a seed is folded

# Turns a chunk of updates, given its metrics and the steps so far, into rows of a table.
Rows = Callable[[Metrics, int], pd.DataFrame]
Play = Callable[[State, Array], Metrics]  # as `Agent.play`


def training_key(seed: int) -> Array:
    return jax.random.fold_in(jax.random.key(TRAINING), seed)


def evaluation_key(seed: int | Array) -> Array:
    """Returns a key from which no training draws, whatever its seed."""
    return jax.random.fold_in(jax.random.key(EVALUATION), seed)


def means(agent: Agent, played: Metrics) -> dict[str, float]:
    """Returns a summary's entries for the episodes of `Agent.play`."""
    found = {f"eval_{name}": float(played[name].mean()) for name in ("return", *played)}
    return found | episode_metrics.pooled(agent.env, agent.episode_metrics, found, "eval_")


class Setup(NamedTuple):
    devices: list[jax.Device]
    start: Arrays | None  # what --from gives


def prepare(agent: Agent, config: Training) -> Setup:
    """Returns what the training needs, or refuses the config. It precedes the folder."""
    check(config, agent)
    start = starts.for_agents(config, agent)(agent) if config.from_ and is_new(config) else None
    return Setup(list(fitting.mesh_for(agent).devices), start)


def train(
    agent: Agent,
    config: Training,
    folder: Folder,
    setup: Setup,
    tables: Mapping[str, Rows] = {},
    play: Play | None = None,
) -> Result:
    """Returns the trained agent, from the folder's checkpoint if it has one.

    Besides `metrics.csv`, each of `tables` is written as the run goes. `play` replaces the
    agent's own for --eval-every.
    """
    run = Run(agent, config, folder, setup, tables, play or agent.play)
    driver = drive(run, config, folder, tables)

    state, found = run.state, driver.tables()
    fitting.warn_of_outliers(state.value_scale)
    if len(found["metrics"]):
        folder.write_figure("training.png", plots.training(found["metrics"]))
    if "evaluations" in found:
        folder.write_figure("evaluations.png", plots.evaluations(found["evaluations"]))
    summary, failure = {"devices": len(setup.devices), **driver.timings()}, None
    if state.diverged:
        summary["diverged_at_update"] = int(state.updates) + 1
        failure = f"{fitting.why_diverged(agent, state)}. The checkpoint holds the state before it"
    return Result(summary, found, agent, state, failure)


@dataclasses.dataclass
class Run:
    """A single run, as the driver takes it."""

    agent: Agent
    config: Training
    folder: Folder
    setup: Setup
    tables: Mapping[str, Rows]
    play: Play
    state: State = dataclasses.field(init=False)

    def open(self) -> tuple[Note, list[int]]:
        if self.folder.path is None or is_new(self.config):
            return {}, [0]
        self.state, note = storage.load(self.agent, self.folder.path / CHECKPOINT)
        return note, [self._steps(int(self.state.updates))]

    def train(self, driver: Driver) -> Iterator[None]:
        agent, steps = self.agent, self.config.steps
        if is_new(self.config):
            key = training_key(self.config.seed)
            self.state = agent.init(key, driver.horizon_steps, start=self.setup.start)
        chunks = fitting.chunks(agent, self.state, steps, self.setup.devices, consume=True)
        for state, metrics in chunks:
            self.state = state
            if not metrics:
                driver.begin(self._steps(agent.updates_for(steps)))
                self._evaluate(driver)
            elif updates := len(metrics["loss"]):
                driver.log([fitting.row(agent, int(state.updates), metrics)], self._steps(updates))
                for name, rows in self.tables.items():
                    driver.logs[name].add(rows(metrics, driver.steps))
                self._evaluate(driver)
                yield
        self.state = fitting.gather(self.state)
        self._evaluate(driver, finished=True)

    def save(self, note: Note) -> None:
        if self.folder.path is not None:
            self.agent.save(self.folder.path / CHECKPOINT, self.state, note)
            self.folder.mark_saved()

    def _steps(self, updates: int) -> int:
        return updates * self.agent.num_envs * self.agent.num_steps

    def _evaluate(self, driver: Driver, finished: bool = False) -> None:
        def state() -> State:
            return parallel.gather(self.state.replace(buffer=None))

        def score(_: list[int]) -> list[Row]:
            played = self.play(state(), evaluations.key(self.config.seed))
            return [{"env_steps": driver.steps, **means(self.agent, played)}]

        def stack(_: list[int]) -> State:
            return jax.tree.map(lambda x: x[None], parallel.to_host(state()))

        driver.evaluate({0: driver.steps}, [0] if finished else [], score, stack)
