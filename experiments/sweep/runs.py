"""A sweep's runs as the driver takes them: they train in slots, and are saved in an archive."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxrl import Agent, State, rollout
from jaxrl.errors import InputError
from jaxrl.experiments.commands import Training
from jaxrl.experiments.runs import evaluations, training
from jaxrl.experiments.runs.archive import Archive
from jaxrl.experiments.runs.driver import Driver, Note
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.loggers import Row
from jaxrl.runtime import evaluation, fitting, parallel
from jaxrl.runtime.plan import Plan
from jaxrl.runtime.slots import Slots
from jaxrl.types import Metrics

Scorer = Callable[[Plan, Slots], np.ndarray]  # as `final_scores`


def slots_for(plan: Plan, group: list[int], width: int | None, config: Training) -> Slots:
    """Returns the slots for one of the plan's programs, or refuses those that cannot fit."""
    # With one team, the rows of metrics.csv have the same order in a resumed sweep.
    return Slots(plan, group, width, parallel.mesh(), teams=1, saved=config.out is not None)


def final_scores(plan: Plan, slots: Slots) -> np.ndarray:
    """Returns the `eval_return` of each run that has just finished."""
    scores, cut = slots.take(slots.finished, Partial(_score, Partial(training.evaluation_key)))
    rollout.warn_of_cuts(cut.sum(), len(cut) * evaluation.EPISODES)
    return scores


@dataclasses.dataclass
class Runs:
    """Finishes every run of a plan, `width` at a time. The archive gets each one's score."""

    plan: Plan
    config: Training
    folder: Folder
    width: int | None
    scorer: Scorer = final_scores
    archive: Archive = dataclasses.field(init=False)
    slots: Slots | None = dataclasses.field(init=False, default=None)  # after the last chunk

    def open(self) -> tuple[Note, list[int]]:
        if not parallel.alike(self.width or 0):
            raise InputError("the processes were given different --slots")
        self.archive = Archive(self.folder.path)
        return self.archive.note, list(map(self._made, range(len(self.plan))))

    def train(self, driver: Driver) -> Iterator[None]:
        plan, steps, archive = self.plan, self.config.steps, self.archive
        over = {run for run, x in archive.entries.items() if x.stopped or self._made(run) >= steps}
        total = sum(plan.steps(run, plan.agent(run).updates_for(steps)) for run in range(len(plan)))

        def entered(slots: Slots, runs: list[int]) -> None:
            self._evaluate(driver, slots, {run: self._made(run) for run in runs})

        for group in plan.programs():
            if not (todo := [run for run in group if run not in over]):
                continue
            chunks = slots_for(plan, group, self.width, self.config).train(
                steps, driver.horizon_steps, todo, self.stored, entered
            )
            next(chunks)  # compiled
            driver.begin(total)
            for slots, reports in chunks:
                driver.log(*self.rows(slots, reports))
                made = {run: plan.steps(run, x) for run, x in slots.updates.items()}
                self._evaluate(driver, slots, made, slots.finished)
                if slots.finished:
                    scores = self.scorer(plan, slots)
                    archive.add(slots.finished, states := slots.take(slots.finished), scores)
                    fitting.warn_of_outliers(states.value_scale)
                self.slots = slots
                yield
        self.slots = None

    def save(self, note: Note) -> None:
        if self.slots and self.folder.path and (going := self.going(self.slots)):
            self.archive.add(going, self.slots.take(going))
        self.archive.commit(self.folder, note)

    def going(self, slots: Slots) -> list[int]:
        """Returns the runs in the slots that are to go on."""
        return [run for run in slots.updates if run not in slots.finished]

    def stored(self, run: int) -> State | None:
        return self.archive.state(run, self.plan.agent(run))

    def rows(self, slots: Slots, reports: dict[int, Metrics]) -> tuple[list[Row], int]:
        """Returns a row for each run of a chunk, and the steps that they made together."""
        rows = [
            self._about(run) | fitting.row(self.plan.agent(run), slots.updates[run], metrics)
            for run, metrics in reports.items()
        ]
        return rows, sum(self.plan.steps(run, len(x["loss"])) for run, x in reports.items())

    def _about(self, run: int) -> Row:
        return {"run": run, "seed": self.plan.seed(run)}

    def _made(self, run: int) -> int:
        """Returns the steps of a run's state in the archive."""
        entry = self.archive.entries.get(run)
        return self.plan.steps(run, entry.updates) if entry else 0

    def _evaluate(
        self, driver: Driver, slots: Slots, made: Mapping[int, int], finished: Collection[int] = ()
    ) -> None:
        def score(runs: list[int]) -> list[Row]:
            returns, _ = slots.take(runs, Partial(_score, Partial(evaluations.key)))
            return [
                self._about(run) | {"env_steps": made[run], "eval_return": x}
                for run, x in zip(runs, returns.tolist(), strict=True)
            ]

        driver.evaluate(made, finished, score, lambda runs: slots.take(runs, Partial(_no_buffer)))


def _score(key_of: Callable, agent: Agent, state: State, seed: Array) -> tuple[Array, Array]:
    found, cut = evaluation.play(agent, state, key_of(seed))
    return found["return"].mean(), cut


def _no_buffer(agent: Agent, state: State, seed: Array) -> State:
    return state.replace(buffer=None)
