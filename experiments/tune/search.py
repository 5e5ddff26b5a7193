"""The trials of a search: what Optuna proposes for each, and which are stopped early.

Stopping is asynchronous successive halving (Li et al. 2020) on the training return, which costs no
steps. All is held as plain values, so that a checkpoint's note can carry it.
"""

import dataclasses
import math
import operator
import warnings
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from jaxrl.experiments.tune.config import RANDOM_TRIALS, Tune
from jaxrl.types import Metrics

RUNGS = (1 / 10, 1 / 4)  # the shares of its steps after which a trial is judged
KEPT = 1 / 4  # the share of the trials that go on from each
WINDOW = 0.3  # the last share of the steps to a rung, whose episodes count if it has any
_TOLD = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


@dataclasses.dataclass
class Trial:
    values: dict[str, float]
    sums: list[Any]  # [seed][rung]: the episodes that count, their returns, the last's update
    updates: list[int]  # [seed]
    scores: list[float | None]  # [seed]: `eval_return`, once the run has finished
    marks: list[float] = dataclasses.field(default_factory=list)  # of the rungs reached
    state: str = "running"  # then finished, pruned or diverged
    ended_at: int = 0  # the steps of all trials by then
    chosen_by: str = ""  # random or tpe

    @property
    def score(self) -> float:
        return float(np.mean(self.scores)) if self.state == "finished" else math.nan  # type: ignore


class Search:
    """A search whose runs make `horizon` updates. It goes on from `stored` trials."""

    def __init__(self, config: Tune, horizon: int, stored: list[dict[str, Any]]):
        self._config, self.trials = config, [Trial(**x) for x in stored]
        rungs = () if config.no_pruning else sorted({math.ceil(x * horizon) for x in RUNGS})
        self._rungs = [x for x in rungs if x < horizon]
        self._ranges = {
            name: optuna.distributions.FloatDistribution(x.low, x.high, x.log)
            for name, x in config.ranges().items()
        }
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(direction="maximize")
        self._asked: list[optuna.Trial] = []
        for number, trial in enumerate(self.trials):
            self._study.enqueue_trial(trial.values)
            self._asked.append(self._study.ask(self._ranges))  # type: ignore[arg-type]
            if trial.state != "running":
                self._tell(number)

    def values(self, number: int) -> dict[str, float]:
        """Returns a trial's settings. Those of the next are chosen now."""
        if number == len(self.trials):
            self._study.sampler = self._sampler(number)
            self._asked.append(asked := self._study.ask(self._ranges))  # type: ignore[arg-type]
            seeds = range(self._config.seeds)
            sums = [[[0.0, 0.0, 0] for _ in self._rungs] for _ in seeds]
            trial = Trial(asked.params, sums, [0] * len(seeds), [None] * len(seeds))
            ended = sum(x.state != "running" for x in self.trials)
            trial.chosen_by = self._config.sampler if ended >= RANDOM_TRIALS else "random"
            self.trials.append(trial)
        return self.trials[number].values

    def note(self, number: int, seed: int, updates: int, metrics: Metrics) -> None:
        """Takes the metrics of a run's chunk, which has brought it to `updates`."""
        trial = self.trials[number]
        made = np.arange(trial.updates[seed], updates) + 1
        trial.updates[seed] = updates
        judged = 0  # the last update whose episodes count for the rung before
        for sums, rung in zip(trial.sums[seed], self._rungs, strict=True):
            for at in np.flatnonzero((made > judged) & (metrics["episodes"] > 0)):
                if made[at] > rung and sums[0]:  # a rung that has had no episode waits for one
                    break
                kept = sums[:2] if sums[2] > (1 - WINDOW) * rung else (0, 0)
                new = (float(metrics[name][at]) for name in ("episodes", "return_sum"))
                sums[:] = *map(operator.add, kept, new), int(made[at])
            judged = sums[2]

    def judge(self, numbers: list[int], diverged: set[int], steps: int) -> list[int]:
        """Returns those of the trials that end now. All trials together have made `steps`."""
        going = {number: self.trials[number] for number in numbers}
        for number, trial in going.items():
            if number in diverged or not np.isfinite([x or 0 for x in trial.scores]).all():
                trial.state = "diverged"
            elif None not in trial.scores:
                trial.state = "finished"
        for place, rung in enumerate(self._rungs):
            reached = [x for x in going.values() if _has_reached(x, place, rung)]
            for trial in reached:
                episodes, total, _ = np.sum([sums[place] for sums in trial.sums], axis=0)
                trial.marks.append(float(total / episodes))
            rivals = sorted(x.marks[place] for x in self.trials if len(x.marks) > place)
            for trial in reached:
                if trial.marks[place] < rivals[-math.ceil(KEPT * len(rivals))]:
                    trial.state = "pruned"
        ended = [number for number, trial in going.items() if trial.state != "running"]
        for number in ended:
            self.trials[number].ended_at = steps
            self._tell(number)
        return ended

    def _sampler(self, number: int) -> optuna.samplers.BaseSampler:
        """Each trial has its own, so that a resumed search proposes the same."""
        seed = int(np.random.SeedSequence([self._config.seed, number]).generate_state(1)[0])
        if self._config.sampler == "random":
            return optuna.samplers.RandomSampler(seed)
        with warnings.catch_warnings(action="ignore"):  # some versions call these experimental
            return optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_TRIALS, seed=seed, multivariate=True, constant_liar=True
            )

    def _tell(self, number: int) -> None:
        """A trial that diverged is told as pruned at once, so that its region is shunned."""
        trial, asked = self.trials[number], self._asked[number]
        for rung, mark in zip(self._rungs, trial.marks, strict=False):
            if trial.state != "diverged":
                asked.report(mark, rung)
        score = trial.score if trial.state == "finished" else None
        self._study.tell(asked, score, _TOLD.get(trial.state, TrialState.PRUNED))


def _has_reached(trial: Trial, place: int, rung: int) -> bool:
    each = zip(trial.updates, trial.sums, trial.scores, strict=True)
    there = all((x >= rung and sums[place][0]) or score is not None for x, sums, score in each)
    there = there and any(sums[place][0] for sums in trial.sums)
    return there and trial.state == "running" and len(trial.marks) == place
