"""The benchmark `solve`: the seconds that training takes to reach a score."""

import math

import pandas as pd

from benchmarks.config import Benchmarks
from benchmarks.race import Contender, race
from jaxrl.experiments.bench.config import chosen
from jaxrl.experiments.bench.launches import deadline
from jaxrl.experiments.runs import Result
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.progress import progress

STEPS = 1_000_000  # after which a run has failed; also `jaxrl train`'s default
# The score, and the steps between two looks at it. A look never comes before an update's end.
TASKS = {
    "CartPole-v1": (475, 500),
    "Acrobot-v1": (-100, 500),
    "Pendulum-v1": (-200, 500),
    "Breakout-MinAtar": (5, 4096),  # rejax's settings level off below 6
}


def run(config: Benchmarks) -> Result:
    """Returns each seed's `rounds`, and the medians for each task and library in `solve`."""
    tasks = chosen("task", config.only, TASKS)
    folder, end = Folder(config, ["rounds.csv", "solve.csv"]), deadline(config.minutes)
    seeds = range(config.seed, config.seed + config.rounds)
    found, failures = {}, []
    for task in tasks:
        work = {"env": task, "score": TASKS[task][0], "every": TASKS[task][1], "steps": STEPS}
        contenders = {"jaxrl": Contender("workloads:solve", work)}
        if config.peer_python:
            contenders["rejax"] = Contender("peer:solve", work, config.peer_python)
        try:
            with progress(config.quiet, len(seeds) * len(contenders)) as advance:
                found[task] = race(contenders, seeds, end, lambda x: advance(1, x), at_once=False)
        except ChildProcessError as error:
            failures.append(f"{task}: {error}")
    if not found:
        return folder.finish(Result({"solve": []}, failure="; ".join(failures)))
    rounds = pd.concat(found, names=["task"]).reset_index(0)
    tables = {"rounds": rounds, "solve": summarize(rounds)}
    for name, table in tables.items():
        folder.write_table(f"{name}.csv", table)
    summary = {"solve": tables["solve"].to_dict("records")}
    return folder.finish(Result(summary, tables, failure="; ".join(failures) or None))


def summarize(rounds: pd.DataFrame) -> pd.DataFrame:
    """Returns the medians over the seeds. A seed that never reached the score took for ever."""
    solved = rounds["result"] >= rounds["task"].map(lambda task: TASKS[task][0])
    rounds = rounds.assign(solved=solved, seconds=rounds["seconds"].where(solved, math.inf))
    table = rounds.groupby(["task", "contender"], sort=False).agg(
        solved=("solved", "sum"),
        steps=("work", "median"),
        seconds=("seconds", "median"),
        fastest=("seconds", "min"),
        slowest=("seconds", "max"),
        with_compiling=("compile_seconds", "first"),
    )
    table["with_compiling"] += table["seconds"]
    times = table[["seconds", "with_compiling"]]
    over_ours = times.div(times.xs("jaxrl", level="contender"), level="task")
    table[["over_ours", "over_ours_compiling"]] = over_ours
    return table.reset_index()
