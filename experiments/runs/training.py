"""One agent's training as a command runs it: logged, checkpointed, and open to interruption."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import pandas as pd
from jax import Array

from jaxrl import Agent, State
from jaxrl.core import episode_metrics
from jaxrl.experiments.commands import Training
from jaxrl.experiments.runs import Result, evaluations, notices, plots, starts
from jaxrl.experiments.runs.folder import Folder, Log
from jaxrl.experiments.runs.loggers import publisher
from jaxrl.experiments.runs.progress import Watch
from jaxrl.experiments.runs.record import CHECKPOINT
from jaxrl.runtime import checkpoint, fitting, parallel
from jaxrl.types import Metrics

FILES = ("metrics.csv", "training.png")
TRAINING, EVALUATION = 0, 1  # the roots into which a seed is folded

# Turns a stretch of updates, given its metrics and the steps so far, into rows of a table.
Rows = Callable[[Metrics, int], pd.DataFrame]
Play = Callable[[State, Array], Mapping[str, Any]]  # as `Agent.play`


def training_key(seed: int) -> Array:
    return jax.random.fold_in(jax.random.key(TRAINING), seed)


def evaluation_key(seed: int | Array) -> Array:
    """Returns a key from which no training draws, whatever its seed."""
    return jax.random.fold_in(jax.random.key(EVALUATION), seed)


def means(agent: Agent, played: Mapping[str, Any]) -> dict[str, float]:
    """Returns a summary's entries for the episodes of `Agent.play`."""
    found = {f"eval_{name}": float(played[name].mean()) for name in ("return", *played)}
    return found | episode_metrics.pooled(agent.env, agent.episode_metrics, found, "eval_")


class Setup(NamedTuple):
    devices: list[jax.Device]
    start: Any  # what --from gives


def prepare(agent: Agent, config: Training) -> Setup:
    """Returns what the training needs, or refuses the config. It precedes the folder."""
    agent.updates_for(config.steps)
    begun = config.resume and checkpoint.numbered(Path(config.out or "", CHECKPOINT), "save")
    agent.check(0 if begun else config.steps)
    start = None if config.from_ is None or begun else starts.for_agents(config, agent)(agent)
    return Setup(list(fitting.mesh_for(agent).devices), start)


def train(
    agent: Agent,
    config: Training,
    folder: Folder,
    setup: Setup,
    tables: Mapping[str, Rows] | None = None,
    play: Play | None = None,
) -> Result:
    """Returns the trained agent, from the folder's checkpoint if it has one.

    Besides `metrics.csv`, each of `tables` is written as the run goes. `play` replaces the
    agent's own for --eval-every.
    """
    with folder.locked():
        state, logs, watch = _fit(agent, config, folder, setup, tables or {}, play or agent.play)

    fitting.warn_of_outliers(state.value_scale)
    found = {name: log.read() for name, log in logs.items()}
    if len(found["metrics"]):
        folder.write_figure("training.png", plots.training(found["metrics"]))
    if "evaluations" in found:
        folder.write_figure("evaluations.png", plots.evaluations(found["evaluations"]))
    steps = int(state.updates) * agent.num_envs * agent.num_steps
    result = Result({"devices": len(setup.devices), **watch.timings(steps)}, found, agent, state)
    if not state.diverged:
        return result
    update = int(state.updates) + 1
    return dataclasses.replace(
        result,
        summary=result.summary | {"diverged_at_update": update},
        failure=f"{fitting.why_diverged(agent, state)}. The checkpoint holds the state before it",
    )


def _fit(
    agent: Agent,
    config: Training,
    folder: Folder,
    setup: Setup,
    tables: Mapping[str, Rows],
    play: Play,
) -> tuple[State, dict[str, Log], Watch]:
    saved = None if folder.path is None else folder.path / CHECKPOINT
    folder.check_checkpoint(number := max(checkpoint.numbered(saved, "save"), default=None))
    resumed = None if number is None else saved
    fresh = {"horizon_steps": config.horizon_steps(), "logs": {}, "seconds": [0.0, 0.0]}
    note: Any = checkpoint.about(resumed)["note"] if resumed else fresh
    watch, size = Watch(config, note["seconds"]), agent.num_envs * agent.num_steps
    key, horizon = training_key(config.seed), note["horizon_steps"]
    notices.recall(note.get("warnings", ()))
    state = agent.load(resumed) if resumed else agent.init(key, horizon, start=setup.start)
    folder.check_steps(config.steps, horizon, int(state.updates) * size)
    logs = {n: Log(folder, f"{n}.csv", note["logs"].get(n, 0)) for n in ("metrics", *tables)}
    every = config.eval_every
    scored = evaluations.Evaluations(folder, every, note.get("evaluations")) if every else None
    folder.begin()

    def score(state: State, finished: bool = False) -> None:
        steps = int(state.updates) * size
        if scored and scored.is_due(0, steps, finished):
            with watch.apart():
                light = parallel.gather(state.replace(buffer=None))
                row = {
                    "env_steps": steps,
                    **means(agent, play(light, evaluations.key(config.seed))),
                }
                stack = jax.tree.map(lambda x: x[None], parallel.to_host(light))
                scored.add([0], pd.DataFrame([publish(row)]), lambda _: stack)

    def save(state: State) -> None:
        if saved:
            marks = {name: log.sync() for name, log in logs.items()}
            own = {
                "logs": marks,
                "warnings": notices.so_far(),
                "seconds": watch.seconds(),
                "evaluations": scored and scored.save(),
            }
            agent.save(saved, state, note | own)
            folder.mark_saved()

    with watch, publisher(config, int(state.updates) * size) as publish:
        chunks = fitting.chunks(agent, state, config.steps, setup.devices, consume=True)
        for state, metrics in chunks:
            steps = int(state.updates) * size
            if not metrics:
                watch.begin(steps, agent.updates_for(config.steps) * size)
                score(state)
            elif len(metrics["loss"]):
                row = fitting.row(agent, int(state.updates), metrics)
                logs["metrics"].add_numbers(publish(row | watch.lap(steps, row["return"])))
                for name, rows in tables.items():
                    logs[name].add(rows(metrics, steps))
                score(state)
                watch.save_if_due(partial(save, state))
        score(state := fitting.gather(state), finished=True)
        save(state)
    return state, logs | ({"evaluations": scored.log} if scored else {}), watch
