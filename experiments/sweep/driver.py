"""Takes a plan's runs through the slots: logged, checkpointed, and open to interruption."""

from functools import partial

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxrl import Agent, State, rollout
from jaxrl.errors import InputError
from jaxrl.experiments.runs import training
from jaxrl.experiments.runs.archive import Archive
from jaxrl.experiments.runs.folder import Folder, Log
from jaxrl.experiments.runs.loggers import publisher
from jaxrl.experiments.runs.progress import Watch
from jaxrl.experiments.sweep.config import Sweep
from jaxrl.runtime import evaluation, fitting, parallel
from jaxrl.runtime.plan import Plan
from jaxrl.runtime.slots import Slots
from jaxrl.stages.protocol import Metrics

__all__: list[str] = []


def train(plan: Plan, config: Sweep, folder: Folder) -> tuple[Archive, Log, Watch]:
    """Finishes and scores every run, going on from the folder's checkpoint if it has one."""
    if not parallel.alike(config.slots or 0):
        raise InputError("the processes were given different --slots")
    archive = Archive(folder.path)
    folder.check_checkpoint(archive.number)
    note = archive.note or {"horizon_steps": float(config.steps), "log": 0, "seconds": [0.0, 0.0]}
    made = {run: plan.steps(run, entry.updates) for run, entry in archive.entries.items()}
    folder.check_steps(config.steps, note["horizon_steps"], max(made.values(), default=0))
    over = {run for run, x in archive.entries.items() if x.stopped or made[run] >= config.steps}
    total = sum(plan.steps(r, plan.agent(r).updates_for(config.steps)) for r in range(len(plan)))
    steps = sum(made.values())
    watch, log = Watch(config, note["seconds"]), Log(folder, "metrics.csv", note["log"])

    # One table holds all runs, so it leaves out the metrics of a stage that only some have.
    stages = [{f"{stage.name}." for stage in agent.stages} for agent in plan.agents]
    unshared = tuple(set.union(*stages) - set.intersection(*stages))

    def save(slots: Slots | None = None) -> None:
        going = [run for run in slots.updates if run not in slots.finished] if slots else []
        if slots and going and folder.path:
            archive.add(going, slots.take(going))
        archive.commit(folder, note | {"log": log.sync(), "seconds": watch.seconds()})

    def stored(run: int) -> State | None:
        return archive.state(run, plan.agent(run))

    with watch, publisher(config) as publish:
        for group in plan.programs():
            if not (todo := [run for run in group if run not in over]):
                continue
            # With one team, the rows of metrics.csv have the same order in a resumed sweep.
            chunks = Slots(plan, group, config.slots, parallel.mesh(), teams=1).train(
                config.steps, note["horizon_steps"], todo, stored
            )
            next(chunks)  # compiled
            folder.begin()
            watch.begin(steps, total)
            for slots, reports in chunks:
                steps += sum(plan.steps(run, len(x["loss"])) for run, x in reports.items())
                rows = pd.DataFrame(
                    publish(_row(plan, run, slots.updates[run], x)) for run, x in reports.items()
                )
                rows = rows[[name for name in rows if not name.startswith(unshared)]]
                log.add(
                    rows.assign(**watch.lap(steps, rows["return"].mean() if reports else np.nan))
                )
                if slots.finished:
                    scores, cut = slots.take(slots.finished, jax.tree_util.Partial(_score))
                    rollout.warn_of_cuts(cut.sum(), len(cut) * evaluation.EPISODES)
                    archive.add(slots.finished, slots.take(slots.finished), scores)
                watch.save_if_due(partial(save, slots))
        save()
    return archive, log, watch


def _row(plan: Plan, run: int, updates: int, metrics: Metrics) -> dict[str, float]:
    return {"run": run, "seed": plan.seed(run), **fitting.row(plan.agent(run), updates, metrics)}


def _score(agent: Agent, state: State, seed: Array) -> tuple[Array, Array]:
    found, cut = evaluation.play(agent, state, training.evaluation_key(seed))
    return found["return"].mean(), cut
