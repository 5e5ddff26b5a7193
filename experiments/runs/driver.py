"""The one driver of a run, a sweep and a search: logged, checkpointed, and open to interruption."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Protocol

import pandas as pd

from jaxrl import Agent, State
from jaxrl.experiments.commands import Training
from jaxrl.experiments.runs import notices, upgrade
from jaxrl.experiments.runs.evaluations import Evaluations
from jaxrl.experiments.runs.folder import Folder, Log
from jaxrl.experiments.runs.loggers import Row, publisher
from jaxrl.experiments.runs.progress import Watch
from jaxrl.experiments.runs.record import last_checkpoint
from jaxrl.experiments.runs.upgrade import Note
from jaxrl.runtime.plan import Plan


class Runs(Protocol):
    """What is driven: one agent, a sweep's runs, or a search's trials."""

    def open(self) -> tuple[Note, list[int]]:
        """Opens any checkpoint. Returns its note, and the steps that each run has made."""

    def train(self, driver: "Driver") -> Iterator[None]:
        """Tells the driver of each chunk, and then yields, so that the runs may be saved."""

    def save(self, note: Note) -> None:
        """Writes a checkpoint of the runs as they stand."""


def is_new(config: Training) -> bool:
    """Returns whether training starts from its first step, as --resume does with no checkpoint."""
    return not config.resume or last_checkpoint(config.out) is None


def check(config: Training, trained: Agent | Plan) -> None:
    """Refuses what cannot be trained, and a new training that would be pointless."""
    for agent in trained.agents if isinstance(trained, Plan) else [trained]:
        agent.updates_for(config.steps)
    trained.check(config.steps if is_new(config) else 0)


def drive(runs: Runs, config: Training, folder: Folder, tables: Collection[str] = ()) -> "Driver":
    """Trains the runs to their end, going on from the folder's checkpoint if it has one."""
    with folder.locked():
        folder.check_checkpoint()
        stored, made = runs.open()
        fresh = {"horizon_steps": config.horizon_steps(), "logs": {}, "seconds": [0.0, 0.0]}
        note: Note = fresh | upgrade.note(stored, folder.path)
        folder.check_steps(config.steps, note["horizon_steps"], max(made))
        notices.recall(note.get("warnings", ()))
        # TensorBoard can forget what follows a checkpoint only if all its curves are of one run.
        with publisher(config, made[0] if len(made) == 1 else 0) as publish:
            driver = Driver(config, folder, note, sum(made), tables, publish)
            with driver.watch:
                for _ in runs.train(driver):
                    driver.watch.save_if_due(lambda: runs.save(driver.note()))
                runs.save(driver.note())
    return driver


class Driver:
    """Keeps the clock, the `logs` and the scores of --eval-every, from a checkpoint's `note` on."""

    def __init__(
        self,
        config: Training,
        folder: Folder,
        note: Note,
        steps: int,
        tables: Collection[str],
        publish: Callable[[Row], Row],
    ):
        self._folder, self._publish = folder, publish
        self.steps = steps  # of all the runs together
        self.horizon_steps: float = note["horizon_steps"]
        self.watch = Watch(config, note["seconds"])
        self.logs = {x: Log(folder, f"{x}.csv", note["logs"].get(x)) for x in ("metrics", *tables)}
        self._evaluations = None
        if config.eval_every:
            self._evaluations = Evaluations(folder, config.eval_every, note.get("evaluations"))

    def begin(self, total_steps: int) -> None:
        """Starts the clock, once a program is compiled."""
        self._folder.begin()
        self.watch.begin(self.steps, total_steps)

    def log(
        self,
        rows: Sequence[Row],
        steps: int,
        shown: Callable[[list[float]], float] = fmean,
    ) -> None:
        """Takes a row for each run of a chunk, in which they made `steps` together.

        The progress bar has `shown(returns)`.
        """
        self.steps += steps
        returns = [row["return"] for row in rows if not math.isnan(row["return"])]
        timings = self.watch.lap(self.steps, shown(returns) if returns else math.nan)
        self.logs["metrics"].add_numbers(*(self._publish(row | timings) for row in rows))

    def evaluate(
        self,
        made: Mapping[int, int],
        finished: Collection[int],
        score: Callable[[list[int]], list[Row]],
        states: Callable[[list[int]], State],
    ) -> None:
        """Scores those runs that --eval-every finds due, given the steps that each has `made`.

        For some runs, `score` returns a row each, and `states` a stack in NumPy, with no buffer.
        """
        if (evaluations := self._evaluations) is None:
            return
        if due := [run for run, x in made.items() if evaluations.is_due(run, x, run in finished)]:
            with self.watch.apart():
                evaluations.add(due, pd.DataFrame(map(self._publish, score(due))), states)
        evaluations.store(finished)

    def note(self) -> Note:
        """Returns the note for a checkpoint, once all that it counts on is on the disk."""
        return {
            "horizon_steps": self.horizon_steps,
            "logs": {name: log.sync() for name, log in self.logs.items()},
            "warnings": notices.so_far(),
            "seconds": self.watch.seconds(),
            "evaluations": self._evaluations and self._evaluations.save(),
        }

    def timings(self) -> dict[str, float]:
        """Returns a summary's entries for the steps and the time that they took."""
        compiling, running = self.watch.seconds()
        return {
            "env_steps": self.steps,
            "compile_seconds": compiling,
            "run_seconds": running,
            "steps_per_second": self.steps / running if running else 0.0,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        """Returns all that was logged."""
        scored = {"evaluations": self._evaluations.log} if self._evaluations else {}
        return {name: log.read() for name, log in (self.logs | scored).items()}
