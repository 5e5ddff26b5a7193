"""`jaxrl maze study`: trials for each maze and each strength of curiosity."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxrl import Agent
from jaxrl.envs.files.text import read_json
from jaxrl.envs.maze import Layout, generate_maze, read_maze
from jaxrl.envs.maze.environment import Walk
from jaxrl.errors import InputError
from jaxrl.experiments.maze import figures, mazes, runner, trial
from jaxrl.experiments.maze.config import MazeStudy
from jaxrl.experiments.runs import Result, inherit, training
from jaxrl.experiments.runs.archive import Archive
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.progress import progress
from jaxrl.runtime.plan import MAX_ROWS

RESULTS = ["round", "steps", "goal_num", "goal_rate", "entropy", "entropy_n"]
_FILES = ("trials.csv", "results.png", "visits.png", "mazes")


def study(config: MazeStudy) -> Result:
    """Returns a row for each of the `trials`, and their `means` by size and alpha."""
    numbered = _mazes(config)
    alphas, layouts = config.strengths(), [layout for _, layout in numbered]
    agents, settings = _agents(config, layouts, alphas)
    plan = runner.Trials(agents, training.training_key(config.seed), config.trials)
    record = {
        "alphas": alphas,
        "layouts": [
            f"{n}: size {x.size}, CRC {zlib.crc32(x.grid.tobytes()):08x}" for n, x in numbered
        ],
        "settings": settings,
    }
    folder = Folder(config, _FILES, record)
    with folder.locked():
        for number, layout in () if config.mazes else numbered:
            folder.write(f"mazes/{number:03}.csv", mazes.as_csv(layout))
        found, timings = _run(plan, config, folder)

    maze, alpha = np.divmod(found.index.to_numpy() // config.trials, len(alphas))
    about = pd.DataFrame([(x.size, n, x.corners) for n, x in numbered]).to_numpy()[maze].T
    trials = found.assign(size=about[0], map_no=about[1], alpha=np.array(alphas)[alpha])
    trials = trials.assign(
        reward=20 * trials["alpha"],
        goal_rate=trials["goal_num"] / trials["round"],
        entropy_n=trials["entropy"] / np.log(about[2]),
    )[["size", "map_no", "reward", "alpha", *RESULTS]]
    groups = trials.groupby(["size", "alpha"])
    means = groups.size().rename("n").to_frame().join(groups[RESULTS].mean()).reset_index()
    folder.write_table("trials.csv", trials)
    if folder.writable:
        visits = pd.DataFrame(found["visits"].tolist()).groupby([maze, trials["alpha"]]).sum()
        folder.write_figure("results.png", figures.results(trials))
        folder.write_figure("visits.png", figures.visits(numbered, visits))

    summary = {"trials": len(trials), "env_steps": int(trials["steps"].sum()), **timings}
    summary["means"] = means.to_dict("records")
    failure = None
    if lost := int(found["diverged"].sum()):
        failure = f"{lost} trials ended early, as their loss was not finite; try lower rates"
    return folder.finish(Result(summary, {"trials": trials, "means": means}, failure=failure))


def _mazes(config: MazeStudy) -> list[tuple[int, Layout]]:
    """Returns each maze, after its `map_no`."""
    if not config.mazes:
        generator = np.random.default_rng(config.seed)
        return list(enumerate(generate_maze(size, generator) for size in np.repeat([7, 9, 11], 3)))
    paths = []
    for path in map(Path, config.mazes):
        inside = _tables_in(path) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"{path} has no .csv file or workbook directly in it")
        paths += inside
    if len(paths) * len(config.strengths()) > MAX_ROWS:
        raise InputError(f"mazes times alphas may be {MAX_ROWS:,} at the most")
    return [
        (int(path.stem) if path.stem.isdecimal() else place, read_maze(path))
        for place, path in enumerate(paths)
    ]


def _tables_in(folder: Path) -> list[Path]:
    """Excel's lock files begin with a tilde."""
    return sorted(x for x in folder.glob("[!.~]*") if x.suffix.lower() in (".csv", ".xlsx"))


def _agents(
    config: MazeStudy, layouts: list[Layout], alphas: list[float]
) -> tuple[list[Agent], dict[str, Any]]:
    """Returns an agent for each maze and alpha, and the settings that they share."""
    settings, env = config.settings(), Walk(layouts)
    if stored := inherit.settings(inherit.attach(config, {"settings": settings})):
        known = trial.make(env, not config.no_curiosity, {}).settings()
        settings = {name: x for name, x in stored.items() if name in known} | settings
    base = trial.make(
        env, not config.no_curiosity, settings | {"env.late_goal": config.as_published}
    )
    agents = []
    for layout in layouts:
        own = env.params_for([layout])
        params = base.env_params.replace(moves=own.moves, start=own.start, goal=own.goal)
        agent = base.replace(env_params=params)
        agents += [agent.set({} if config.no_curiosity else {"icm.scale": x / 2}) for x in alphas]
    return agents, {name: x for name, x in base.settings().items() if name not in config.reserved}


def _run(
    plan: runner.Trials, config: MazeStudy, folder: Folder
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Returns every trial's counts, in order, and the speed of those that had to be run."""
    archive = Archive(folder.path)
    todo = [number for number in range(len(plan)) if number not in archive.entries]
    summary = folder.path and folder.path / "summary.json"
    earlier = read_json(summary) if summary and summary.exists() and not todo else {}
    folder.begin()
    times = dict.fromkeys(("compile_seconds", "run_seconds", "cpu_seconds", "rollouts"), 0.0)
    with progress(config.quiet, len(todo)) as advance:

        def report(results: dict[int, dict]) -> None:
            archive.finish(folder, results)
            advance(len(results), "trials")

        if todo:
            try:
                times = runner.run(plan, todo, config.as_published, config.slots, report)
            finally:
                archive.commit(folder, {})

    found = pd.DataFrame(archive.results().values())
    shares = {
        "trials_per_second": (len(todo), times["run_seconds"]),
        "trials_per_cpu_second": (len(todo), times.pop("cpu_seconds")),
        "batch_occupancy": (found["turns"][todo].sum(), times.pop("rollouts")),
    }
    speed = times | {name: float(a / b) if todo else None for name, (a, b) in shares.items()}
    return found, {name: earlier.get(name, x) for name, x in speed.items()}
