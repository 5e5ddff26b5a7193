"""`jaxrl compare`: from the runs' scores to its tables."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from jaxrl.errors import InputError, unknown
from jaxrl.experiments.compare import estimates, figures, reading
from jaxrl.experiments.compare.config import Compare
from jaxrl.experiments.compare.reading import Run
from jaxrl.experiments.runs import Result
from jaxrl.experiments.runs.folder import Folder

MAX_METHODS, MAX_TASKS = 32, 200
RESAMPLES, FOR_CURVES = 20_000, 2000
POINTS = 50  # of a curve or a profile
ALL = "all tasks"
_TABLES = ("comparison", "improvement", "scores", "bounds", "curves", "profiles")
_ENDS = ("low", "high")

Cells = dict[str, list[list[Run]]]  # by method: for each task its runs
Estimate = Callable[..., np.ndarray]  # `estimates.with_interval`, with its seed


def compare(config: Compare) -> Result:
    """Returns the `comparison`, and `improvement`, `scores`, `bounds`, `curves` and `profiles`."""
    runs, shown = reading.read(config.paths(), config.same_task)
    _rename(runs, config.names)
    tasks = list(dict.fromkeys(run.task for run in runs))
    cells = _cells(runs, tasks)
    grids, returns = _curves(cells, tasks)
    bounds = _bounds(config, runs, tasks, returns)
    files = [f"{name}.{kind}" for name in figures.NAMES for kind in ("png", "pdf")]
    folder = Folder(config, [*files, *(f"{name}.csv" for name in _TABLES)])

    def normalized(x: np.ndarray) -> np.ndarray:
        return (x - bounds["zero"].to_numpy()) / (bounds["one"] - bounds["zero"]).to_numpy()

    raw = {name: np.array([[run.score for run in x] for x in own]).T for name, own in cells.items()}
    scores = {method: normalized(x) for method, x in raw.items()}
    estimate = partial(estimates.with_interval, seed=config.seed)
    tables = {
        "comparison": _comparison(cells, scores, estimate),
        "improvement": _improvement(raw, estimate),
        "scores": _scores(cells, scores),
        "bounds": bounds,
        "curves": _curve_table(tasks, grids, returns, normalized, estimate),
        "profiles": _profiles(scores, estimate),
    }
    how = _how(config, bounds)
    for name, table in tables.items():
        folder.write_table(f"{name}.csv", table)
    if folder.writable:
        for name, figure in figures.every(tables, shown, how):
            for kind in ("png", "pdf"):
                folder.write_figure(f"{name}.{kind}", figure)
    summary = {
        "comparison": tables["comparison"].to_dict("records"),
        "improvement": tables["improvement"].to_dict("records"),
        "normalization": how,
        "bounds": bounds.to_dict("records"),
        "curves": shown,
    }
    return folder.finish(Result(summary, tables))


def _rename(runs: list[Run], given: str | Sequence[str] | None) -> None:
    if given is None:
        return
    old = list(dict.fromkeys(run.method for run in runs))
    new = [x.strip() for x in (given.split(",") if isinstance(given, str) else given)]
    if len(new) != len(old) or len(set(filter(None, new))) < len(old):
        raise InputError(f"--names needs {len(old)} different names, for: {'; '.join(old)}")
    for run in runs:
        run.method = new[old.index(run.method)]


def _cells(runs: list[Run], tasks: list[str]) -> Cells:
    methods = reading.grouped(runs, lambda run: run.method)
    if len(methods) > MAX_METHODS or len(tasks) > MAX_TASKS:
        raise InputError(
            f"compare takes up to {MAX_METHODS} methods and {MAX_TASKS} tasks, and these runs have "
            f"{len(methods):,} and {len(tasks):,}; a sweep's settings.csv ranks many settings"
        )
    cells = {}
    for method, own in methods.items():
        by_task = reading.grouped(own, lambda run: run.task)
        cells[method] = [sorted(by_task.get(x, []), key=lambda run: run.seed) for x in tasks]
        counts = [len(x) for x in cells[method]]
        if min(counts) < max(counts):  # a task with more runs would count for more
            fewest, most = (tasks[counts.index(f(counts))] for f in (min, max))
            raise InputError(
                f"{method} has {max(counts)} runs on {most} and {min(counts)} on {fewest}; "
                "a method needs as many on every task"
            )
    if few := [method for method, own in cells.items() if len(own[0]) < 3]:
        warnings.warn(f"{few[0]} has under 3 seeds, so its intervals say little", stacklevel=1)
    return cells


def _curves(cells: Cells, tasks: list[str]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns the steps, `[points, tasks]`, and each method's returns, `[points, seeds, tasks]`.

    A curve stays level before its first value and after its last. One with none is the run's score.
    """

    def along(run: Run, steps: np.ndarray) -> np.ndarray:
        curve = run.curve[np.isfinite(run.curve)]
        return np.interp(steps, curve.index, curve) if len(curve) else np.full(POINTS, run.score)

    ends = [
        max(own[at][0].of_method["steps"] for own in cells.values()) for at in range(len(tasks))
    ]
    grids = np.linspace(0, ends, POINTS)
    return grids, {
        method: np.array(
            [[along(run, x) for run in own] for own, x in zip(each, grids.T, strict=True)]
        ).T
        for method, each in cells.items()
    }


def _bounds(
    config: Compare, runs: list[Run], tasks: list[str], returns: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Returns the returns that count as `zero` and as `one` on each task."""
    given, rows = config.ends(), []
    for task in given.keys() - set(tasks):
        raise unknown("task", task, tasks)
    for at, task in enumerate(tasks):
        finals = [run.score for run in runs if run.task == task]
        lowest = min(*finals, *(x[..., at].mean(1).min() for x in returns.values()))
        ends = (0, 1) if config.normalize == "none" else given.get(task, (lowest, max(finals)))
        if ends[0] == ends[1]:
            warnings.warn(f"every run scores {lowest:g} on {task}, which counts as 0", stacklevel=1)
            ends = lowest, lowest + 1
        rows.append({"task": task, "zero": float(ends[0]), "one": float(ends[1])})
    return pd.DataFrame(rows)


def _how(config: Compare, bounds: pd.DataFrame) -> str:
    if config.normalize == "none":
        return "none: a score is a run's eval_return"
    seen = "0 is the lowest of these runs' scores and mean curves, and 1 the best run's score"
    if len(given := config.ends()) == len(bounds):
        return "on each task, 0 and 1 are the given bounds"
    return f"on each task{' without given bounds' * bool(given)}, {seen}"


def _comparison(cells: Cells, scores: dict[str, np.ndarray], estimate: Estimate) -> pd.DataFrame:
    rows = []
    for method, x in scores.items():
        diverged = sum(run.diverged for own in cells[method] for run in own)
        rows.append((method, *estimate(estimates.iqm, x, resamples=RESAMPLES), *x.shape, diverged))
    return pd.DataFrame(rows, columns=["method", "iqm", *_ENDS, "seeds", "tasks", "diverged"])


def _improvement(scores: dict[str, np.ndarray], estimate: Estimate) -> pd.DataFrame:
    """Each pair stands once, with the likelier winner first."""
    rows = []
    for pair in itertools.combinations(scores, 2):
        pair = pair if estimates.improvement(*map(scores.__getitem__, pair)) >= 0.5 else pair[::-1]
        rows.append(
            (*pair, *estimate(estimates.improvement, *map(scores.get, pair), resamples=FOR_CURVES))
        )
    return pd.DataFrame(rows, columns=["method", "over", "probability", *_ENDS])


def _scores(cells: Cells, scores: dict[str, np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "method": method,
            "task": run.task,
            "seed": run.seed,
            "eval_return": run.score,
            "score": scores[method][seed, task],
            "folder": str(run.folder),
            "run": run.number,
            "diverged": run.diverged,
        }
        for method, each in cells.items()
        for task, own in enumerate(each)
        for seed, run in enumerate(own)
    ).astype({"run": "Int64"})


def _curve_table(
    tasks: list[str],
    grids: np.ndarray,
    returns: dict[str, np.ndarray],
    normalized: Callable[[np.ndarray], np.ndarray],
    estimate: Estimate,
) -> pd.DataFrame:
    """A task's curves are in its own units, and those over all tasks are normalized."""
    alike = (grids == grids[:, :1]).all()
    parts = []
    for method, x in returns.items():
        each = [(task, grids[:, at], x[..., [at]]) for at, task in enumerate(tasks)]
        for task, steps, values in [*each, (ALL, grids[:, 0] if alike else np.nan, normalized(x))]:
            found = estimate(estimates.iqm, values, resamples=FOR_CURVES)
            place = {
                "method": method,
                "task": task,
                "share": np.linspace(0, 1, POINTS),
                "env_steps": steps,
            }
            parts.append(pd.DataFrame(place | dict(zip(("iqm", *_ENDS), found, strict=True))))
    return pd.concat(parts, ignore_index=True)


def _profiles(scores: dict[str, np.ndarray], estimate: Estimate) -> pd.DataFrame:
    every = np.concatenate([x.ravel() for x in scores.values()])
    margin = 0.02 * (np.ptp(every) or 1)
    thresholds = np.linspace(every.min() - margin, every.max() + margin, 2 * POINTS)
    parts = []
    for method, x in scores.items():
        found = estimate(partial(estimates.profile, thresholds), x, resamples=FOR_CURVES)
        columns = dict(zip(("above", *_ENDS), found, strict=True))
        parts.append(pd.DataFrame({"method": method, "threshold": thresholds, **columns}))
    return pd.concat(parts, ignore_index=True)
