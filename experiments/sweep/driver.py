"""Takes a plan's runs through the slots: logged, checkpointed, and open to interruption."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from jaxrl import Agent, State, rollout
from jaxrl.errors import InputError
from jaxrl.experiments.runs import evaluations, notices, training
from jaxrl.experiments.runs.archive import Archive
from jaxrl.experiments.runs.folder import Folder, Log
from jaxrl.experiments.runs.loggers import publisher
from jaxrl.experiments.runs.progress import Watch
from jaxrl.experiments.sweep.config import Sweeping
from jaxrl.runtime import evaluation, fitting, parallel
from jaxrl.runtime.plan import Plan
from jaxrl.runtime.slots import Slots
from jaxrl.types import Metrics

Scorer = Callable[[Plan, Slots], np.ndarray]  # as `final_scores`


def train(
    plan: Plan, config: Sweeping, folder: Folder, scorer: Scorer | None = None
) -> tuple[Archive, dict[str, Log], Watch]:
    """Finishes and scores every run, going on from the folder's checkpoint if it has one."""
    if not parallel.alike(config.slots or 0):
        raise InputError("the processes were given different --slots")
    archive = Archive(folder.path)
    folder.check_checkpoint(archive.number)
    fresh = {"horizon_steps": config.horizon_steps(), "log": 0, "seconds": [0.0, 0.0]}
    note: dict[str, Any] = archive.note or fresh
    notices.recall(note.get("warnings", ()))
    made = {run: plan.steps(run, entry.updates) for run, entry in archive.entries.items()}
    folder.check_steps(config.steps, note["horizon_steps"], max(made.values(), default=0))
    over = {run for run, x in archive.entries.items() if x.stopped or made[run] >= config.steps}
    total = sum(plan.steps(r, plan.agent(r).updates_for(config.steps)) for r in range(len(plan)))
    steps = sum(made.values())
    watch, log = Watch(config, note["seconds"]), Log(folder, "metrics.csv", note["log"])

    every = config.eval_every
    scored = evaluations.Evaluations(folder, every, note.get("evaluations")) if every else None

    # One table holds all runs, so it leaves out the metrics of a stage that only some have.
    stages = [{f"{stage.name}." for stage in agent.stages} for agent in plan.agents]
    unshared = tuple(set.union(*stages) - set.intersection(*stages))

    def save(slots: Slots | None = None) -> None:
        going = [run for run in slots.updates if run not in slots.finished] if slots else []
        if slots and going and folder.path:
            archive.add(going, slots.take(going))
        own = {
            "log": log.sync(),
            "warnings": notices.so_far(),
            "seconds": watch.seconds(),
            "evaluations": scored and scored.save(),
        }
        archive.commit(folder, note | own)

    def score(slots: Slots, made: Mapping[int, int], finished: Collection[int] = ()) -> None:
        """Takes --eval-every's scores of those runs that are due, given their steps."""
        if scored is None:
            return
        if due := [run for run, x in made.items() if scored.is_due(run, x, run in finished)]:
            with watch.apart():
                found, _ = slots.take(due, Partial(_score, Partial(evaluations.key)))
                rows = pd.DataFrame(
                    publish(
                        {"run": r, "seed": plan.seed(r), "env_steps": made[r], "eval_return": x}
                    )
                    for r, x in zip(due, found.tolist(), strict=True)
                )
                scored.add(due, rows, lambda runs: slots.take(runs, Partial(_without_store)))
        scored.store(finished)

    def entered(slots: Slots, runs: list[int]) -> None:
        score(slots, {run: made.get(run, 0) for run in runs})

    def stored(run: int) -> State | None:
        return archive.state(run, plan.agent(run))

    with watch, publisher(config) as publish:
        for group in plan.programs():
            if not (todo := [run for run in group if run not in over]):
                continue
            # With one team, the rows of metrics.csv have the same order in a resumed sweep.
            saved = folder.path is not None
            team = Slots(plan, group, config.slots, parallel.mesh(), teams=1, saved=saved)
            chunks = team.train(config.steps, note["horizon_steps"], todo, stored, entered)
            next(chunks)  # compiled
            folder.begin()
            watch.begin(steps, total)
            for slots, reports in chunks:
                steps += sum(plan.steps(run, len(x["loss"])) for run, x in reports.items())
                rows = pd.DataFrame(
                    publish(row(plan, run, slots.updates[run], x)) for run, x in reports.items()
                )
                rows = rows[[name for name in rows if not name.startswith(unshared)]]
                log.add(
                    rows.assign(**watch.lap(steps, rows["return"].mean() if reports else np.nan))
                )
                score(
                    slots, {r: plan.steps(r, x) for r, x in slots.updates.items()}, slots.finished
                )
                if slots.finished:
                    final = scorer(plan, slots) if scorer else final_scores(slots)
                    archive.add(slots.finished, states := slots.take(slots.finished), final)
                    fitting.warn_of_outliers(states.value_scale)
                watch.save_if_due(partial(save, slots))
        save()
    return archive, {"metrics": log} | ({"evaluations": scored.log} if scored else {}), watch


def final_scores(slots: Slots) -> np.ndarray:
    """Returns the `eval_return` of each run that has just finished."""
    scores, cut = slots.take(slots.finished, Partial(_score, Partial(training.evaluation_key)))
    rollout.warn_of_cuts(cut.sum(), len(cut) * evaluation.EPISODES)
    return scores


def row(plan: Plan, run: int, updates: int, metrics: Metrics) -> dict[str, float]:
    return {"run": run, "seed": plan.seed(run), **fitting.row(plan.agent(run), updates, metrics)}


def _score(key_of: Callable, agent: Agent, state: State, seed: Array) -> tuple[Array, Array]:
    found, cut = evaluation.play(agent, state, key_of(seed))
    return found["return"].mean(), cut


def _without_store(agent: Agent, state: State, seed: Array) -> State:
    return state.replace(buffer=None)
