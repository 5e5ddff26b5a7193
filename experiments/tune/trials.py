"""A search's trials as the driver takes them: a sweep whose runs are chosen as it goes."""

import dataclasses
from collections.abc import Iterator

from jaxrl.errors import InputError
from jaxrl.experiments.runs.driver import Driver, Note
from jaxrl.experiments.sweep.runs import Runs, slots_for
from jaxrl.experiments.tune.config import Tune
from jaxrl.experiments.tune.search import Search
from jaxrl.runtime.slots import Slots

PRUNED_SHARE = 0.4  # of its steps that a trial makes on average: a guess for the progress bar


class Trials(Runs):
    """Ends every trial. The plan has a row for each, whose agent is a stand-in until it begins."""

    config: Tune
    search: Search

    def open(self) -> tuple[Note, list[int]]:
        (note, made), config = super().open(), self.config
        if (begun := len(stored := note.get("trials", []))) > config.trials:
            raise InputError(
                f"--resume: {config.out} has begun {begun} trials; give at least those"
            )
        self.search = Search(config, self.plan.agent(0).updates_for(config.steps), stored)
        steps = [self.plan.steps(0, x) for trial in self.search.trials for x in trial.updates]
        return note, steps + made[len(steps) :]

    def train(self, driver: Driver) -> Iterator[None]:
        plan, config, search, seeds = self.plan, self.config, self.search, self.config.seeds
        if not (left := config.trials - sum(trial.state != "running" for trial in search.trials)):
            return
        chunks = slots_for(plan, list(range(len(plan))), self.width, config).train(
            config.steps, config.steps, self._todo(), self.stored
        )
        next(chunks)  # compiled
        share = 1 if config.no_pruning else PRUNED_SHARE
        driver.begin(driver.steps + round(left * seeds * config.steps * share))
        for slots, reports in chunks:
            driver.log(*self.rows(slots, reports), shown=max)
            for run, metrics in reports.items():
                search.note(*divmod(run, seeds), slots.updates[run], metrics)
            diverged = set()
            if slots.finished:
                results = self.scorer(plan, slots).tolist(), slots.diverged()
                for run, score, lost in zip(slots.finished, *results, strict=True):
                    search.trials[run // seeds].scores[run % seeds] = score
                    diverged |= {run // seeds} if lost else set()
            numbers = sorted({run // seeds for run in slots.updates})
            ended = search.judge(numbers, diverged, driver.steps)
            slots.drop(run for run in slots.updates if run // seeds in ended)
            self.slots = slots
            yield
        self.slots = None

    def save(self, note: Note) -> None:
        """Only the states of runs that go on are kept."""
        entries = self.archive.entries.items()
        self.archive.entries = {run: x for run, x in entries if self._is_going(run)}
        super().save(note | {"trials": list(map(dataclasses.asdict, self.search.trials))})

    def going(self, slots: Slots) -> list[int]:
        return list(filter(self._is_going, slots.updates))

    def _is_going(self, run: int) -> bool:
        number, seed = divmod(run, self.config.seeds)
        trial = self.search.trials[number]
        return trial.state == "running" and trial.scores[seed] is None

    def _todo(self) -> Iterator[int]:
        """Yields each run as a slot falls free, so that its trial is chosen as late as can be."""
        for run in range(self.config.trials * self.config.seeds):
            values = self.search.values(number := run // self.config.seeds)
            if self._is_going(run):
                self.plan.agents[number] = self.plan.agent(run).set(values)
                yield run
