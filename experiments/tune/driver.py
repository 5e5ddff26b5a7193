"""Takes a search's trials through the slots of one program."""

import dataclasses
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from jaxrl.errors import InputError
from jaxrl.experiments.runs import notices
from jaxrl.experiments.runs.archive import Archive
from jaxrl.experiments.runs.folder import Folder, Log
from jaxrl.experiments.runs.loggers import publisher
from jaxrl.experiments.runs.progress import Watch
from jaxrl.experiments.sweep import driver as sweeps
from jaxrl.experiments.tune.config import Tune
from jaxrl.experiments.tune.search import Search
from jaxrl.runtime import parallel
from jaxrl.runtime.plan import Plan
from jaxrl.runtime.slots import Slots


def search(plan: Plan, config: Tune, folder: Folder, width: int) -> tuple[Search, Watch]:
    """Ends every trial, going on from the folder's checkpoint if it has one.

    The plan has a row for each trial, whose agent is a stand-in until that trial begins.
    """
    archive, each = Archive(folder.path), config.seeds
    folder.check_checkpoint(archive.number)
    note = archive.note or {"trials": [], "log": 0, "seconds": [0.0, 0.0]}
    if (begun := len(note["trials"])) > config.trials:
        raise InputError(f"--resume: {folder.path} has begun {begun} trials; give at least those")
    notices.recall(note.get("warnings", ()))
    found = Search(config, plan.agent(0).updates_for(config.steps), note["trials"])
    watch, log = Watch(config, note["seconds"]), Log(folder, "metrics.csv", note["log"])
    steps = plan.steps(0, sum(sum(trial.updates) for trial in found.trials))

    def is_going(run: int) -> bool:
        trial = found.trials[run // each]
        return trial.state == "running" and trial.scores[run % each] is None

    def todo() -> Iterator[int]:
        for run in range(config.trials * each):
            values = found.values(run // each)
            if is_going(run):
                plan.agents[run // each] = plan.agent(run).set(values)
                yield run

    def save(slots: Slots | None = None) -> None:
        going = list(filter(is_going, slots.updates)) if slots else []
        archive.entries = {run: x for run, x in archive.entries.items() if is_going(run)}
        if slots and going and folder.path:
            archive.add(going, slots.take(going))
        trials = [dataclasses.asdict(trial) for trial in found.trials]
        own = {"log": log.sync(), "seconds": watch.seconds(), "warnings": notices.so_far()}
        archive.commit(folder, {"trials": trials, **own})

    if sum(trial.state != "running" for trial in found.trials) >= config.trials:
        return found, watch
    with watch, publisher(config) as publish:
        runs, saved = list(range(len(plan))), folder.path is not None
        chunks = Slots(plan, runs, width, parallel.mesh(), teams=1, saved=saved).train(
            config.steps, config.steps, todo(), lambda run: archive.state(run, plan.agent(run))
        )
        next(chunks)  # compiled
        folder.begin()
        watch.begin(steps, _expected_steps(config, found, steps))
        for slots, reports in chunks:
            rows = []
            for run, metrics in reports.items():
                found.note(*divmod(run, each), slots.updates[run], metrics)
                steps += plan.steps(run, len(metrics["loss"]))
                rows.append(publish(sweeps.row(plan, run, slots.updates[run], metrics)))
            table = pd.DataFrame(rows)
            log.add(table.assign(**watch.lap(steps, table["return"].max() if rows else np.nan)))

            diverged = set()
            if slots.finished:
                results = sweeps.final_scores(slots).tolist(), slots.diverged()
                for run, score, lost in zip(slots.finished, *results, strict=True):
                    found.trials[run // each].scores[run % each] = score
                    diverged |= {run // each} if lost else set()
            ended = found.judge(sorted({run // each for run in slots.updates}), diverged, steps)
            slots.drop(run for run in slots.updates if run // each in ended)
            watch.save_if_due(partial(save, slots))
        save()
    return found, watch


def _expected_steps(config: Tune, found: Search, made: int) -> int:
    """Returns a guess for the progress bar."""
    left = config.trials - sum(trial.state != "running" for trial in found.trials)
    return made + round(left * config.seeds * config.steps * (1 if config.no_pruning else 0.4))
