"""Reads finished runs from their folders, and tells their tasks and methods apart."""

import dataclasses
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxrl.envs.files.tables import find_columns, read_table
from jaxrl.envs.files.text import read_json
from jaxrl.errors import InputError
from jaxrl.experiments.runs import own_code, plots
from jaxrl.experiments.runs import record as records
from jaxrl.experiments.runs.record import EVALUATIONS, Record

MAX_RUNS, MAX_ROWS = 20_000, 1_000_000
# These make another method wherever they differ, and are named before any setting.
_FLAGS = ("curiosity", "no_curiosity", "bonus_critic", "recurrent", "network", "preset", "replay")


class Outcome(NamedTuple):
    score: float
    diverged: bool
    env_steps: float | None  # which are fewer than were asked for, if a stage stopped the run


@dataclasses.dataclass
class Run:
    folder: Path
    number: int | None  # in a sweep
    seed: int
    score: float
    diverged: bool
    curve: pd.Series  # returns by steps
    of_task: dict[str, Any]  # all that might tell its task from another, the name first
    of_method: dict[str, Any]
    env_files: tuple[str, ...]  # the hashes of its environment's code, and of the files it read
    task: str = ""
    method: str = ""

    def __str__(self) -> str:
        return str(self.folder) if self.number is None else f"run {self.number} of {self.folder}"


def read(folders: Sequence[Path], same_task: bool) -> tuple[list[Run], str]:
    """Returns the runs, with their tasks and methods named, and what their curves show."""
    found = {folder: records.read_record(folder) for folder in folders}
    if sum(len(x.get("rows", [0])) * x.get("seeds", 1) for x in found.values()) > MAX_RUNS:
        raise InputError(f"compare takes up to {MAX_RUNS:,} runs")
    scored = all(record.get("eval_every") for record in found.values())
    source = (EVALUATIONS, "eval_return") if scored else ("metrics.csv", "return")
    runs = [run for folder, record in found.items() for run in _runs(folder, record, *source)]

    _name(runs, "task", lambda run: run.of_task, lambda run: "")
    _name(runs, "method", lambda run: run.of_method, lambda run: run.task)
    for task, (first, *rest) in grouped(runs, lambda run: run.task).items():
        if not same_task and (edited := [x for x in rest if x.env_files != first.env_files]):
            raise InputError(
                f"the file of {task} changed between {first} and {edited[0]}, so their scores may "
                "be of different tasks; if the change does not bear on the task, add --same-task"
            )
    seen: dict[tuple, Run] = {}
    for run in runs:
        if (other := seen.setdefault((run.method, run.task, run.seed), run)) is not run:
            raise InputError(f"{other} and {run} are the same run, with seed {run.seed}; give one")
    for task, own in grouped(runs, lambda run: run.task).items():
        if len(steps := sorted({run.of_method["steps"] for run in own})) > 1:
            unlike = f"the runs on {task} had from {steps[0]:,.0f} to {steps[-1]:,.0f} steps"
            warnings.warn(f"{unlike}, so they are not like for like", stacklevel=1)
    return runs, "eval_return" if scored else "training return"


def grouped(runs: Iterable[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def _runs(folder: Path, record: Record, file: str, column: str) -> list[Run]:
    if not (folder / "summary.json").is_file():
        raise InputError(f"{folder} has not finished; repeat its command with --resume")
    if "rows" in record:
        results = _results(folder / "results.csv", len(record["rows"]) * record["seeds"])
        logged = _log(folder / file, ["run", "env_steps", column])
    else:
        summary = read_json(folder / "summary.json")
        if "env" not in record or "steps" not in record or "eval_return" not in summary:
            raise InputError(
                f"{folder} has no score to compare: `jaxrl {record['command']}` wrote it"
            )
        diverged = "diverged_at_update" in summary
        results = {None: Outcome(summary["eval_return"], diverged, summary.get("env_steps"))}
        logged = _log(folder / file, ["env_steps", column]).assign(run=0)
    logged = logged.dropna(subset="env_steps").sort_values("env_steps", kind="stable")
    curves = dict(iter(logged.set_index("env_steps").groupby("run")[column]))

    runs = []
    for number, (score, diverged, made) in results.items():
        own = record if number is None else records.of_run(record, number)
        curve = curves.get(number or 0, pd.Series(dtype=float))
        facts = *_described(own), _env_files(own)
        runs.append(run := Run(folder, number, own["seed"], score, diverged, curve, *facts))
        made = math.floor(own["steps"]) if made is None else made
        if not (diverged or _is_whole(curve.index.to_numpy(), made, own.get("eval_every") or 0)):
            raise InputError(
                f"{folder / file} has lost rows: it does not cover the {made:,.0f} steps "
                f"of {run}. Restore the file, or leave the folder out"
            )
        if not (isinstance(score, int | float) and math.isfinite(score)):
            raise InputError(f"{run} has no finite eval_return")
    return runs


def _is_whole(logged_steps: np.ndarray, steps: float, eval_every: float) -> bool:
    """Returns whether a log reaches its run's end, and has no gap far longer than its others."""
    if not len(logged_steps) or logged_steps[-1] < steps:
        return False
    gaps = np.sort(np.diff(np.union1d(0, logged_steps)))
    return len(gaps) < 3 or gaps[-1] <= 3 * max(gaps[-2], eval_every)


def _results(path: Path, count: int) -> dict[int | None, Outcome]:
    """Returns how each of a sweep's runs ended."""
    header = find_columns(path, [["run", "eval_return"], ["run", "eval_return", "env_steps"]])
    numbers, text = read_table(path, header, MAX_RUNS)
    numbers = numbers[~numbers["blank"]].sort_values("run")
    if numbers["run"].tolist() != list(range(count)):
        raise InputError(f"{path} does not hold each of the sweep's {count} runs once")
    words = text.get("diverged", pd.Series("false", text.index))[numbers.index]
    diverged = words.str.lower().map({"true": True, "1": True, "false": False, "0": False})
    if len(odd := words[diverged.isna()]):
        cause = f"diverged is {odd.iloc[0][:40]!r}, and must be True or False"
        raise InputError(f"{path}, row {odd.index[0]}: {cause}")
    made = numbers.get("env_steps", [None] * count)
    return dict(enumerate(map(Outcome, numbers["eval_return"], map(bool, diverged), made)))


def _log(path: Path, columns: list[str]) -> pd.DataFrame:
    """A log may be far past the size limit of `read_table`, so only one saved anew goes there."""
    try:
        return pd.read_csv(path, usecols=columns, dtype=float, index_col=False)
    except pd.errors.EmptyDataError:  # a run that diverged at once logs nothing
        return pd.DataFrame(columns=columns, dtype=float)
    except (OSError, ValueError):
        return read_table(path, columns, MAX_ROWS)[0][columns]


def _described(record: Record) -> tuple[dict[str, Any], dict[str, Any]]:
    settings, code = record.get("settings", {}), record.get("agent")
    task = {"": own_code.short(record["env"]), "data": record.get("data_sha256", "")[:8]}
    task["file"] = Path(own_code.file_of(record["env"]) or "").name
    task |= {name: x for name, x in settings.items() if name.startswith("env.")}
    method: dict[str, Any] = {"": own_code.short(code) if code else str(record.get("algo")).lower()}
    method |= {name: settings.get(name, record.get(name)) or False for name in _FLAGS}
    method["curiosity"] = "icm" if method["curiosity"] is True else method["curiosity"]
    method |= {"from": record.get("from_"), "file": own_code.file_of(code)}
    method |= {k: x for k, x in settings.items() if k not in method and k not in task}
    return task, method | {"steps": record["steps"], "version": _version(record, code)}


def _env_files(record: Record) -> tuple[str, ...]:
    named = [x for name, x in record.get("settings", {}).items() if name.startswith("env.")]
    paths = [own_code.file_of(record["env"]), *map(str, named)]
    return tuple(sorted(x for path in paths for x in _hashes(record, path)))


def _version(record: Record, code: str | None) -> str:
    return "+".join(x[:8] for x in _hashes(record, own_code.file_of(code)))


def _hashes(record: Record, path: str | None) -> list[str]:
    """Returns a file's hash at the run's start, and each other that it had at a --resume."""
    inputs = (part.get("inputs", {}) for part in (record, *record.get("resumed", ())))
    return list(dict.fromkeys(x[path] for x in inputs if path in x))


def _name(
    runs: list[Run], kind: str, facts: Callable[[Run], dict], within: Callable[[Run], str]
) -> None:
    """Names each run by the fewest facts that tell apart those `within` one group.

    So a method may have other settings on another task, as tuning gives it.
    """
    for base, family in grouped(runs, lambda run: facts(run)[""]).items():
        names: list[str] = []

        def distinct(
            names: list[str], scope: Callable[[Run], str], family: list[Run] = family
        ) -> int:
            return len({(scope(x), *(repr(facts(x).get(k)) for k in names)) for x in family})

        for name in dict.fromkeys(k for run in family for k in facts(run)):
            # An environment's argument is stored only where it was given. A method's setting is
            # missing only where its stage is, or in a run that is older than it.
            if kind == "method" and not all(name in facts(run) for run in family):
                continue
            scope = (lambda run: "") if name in _FLAGS else within
            if distinct([*names, name], scope) > distinct(names, scope):
                names.append(name)
        for run in family:
            told = ((k, facts(run)[k]) for k in names if k in facts(run))
            parts = [k if x is True else f"{k}={plots.text(x)}" for k, x in told if _is_said(k, x)]
            setattr(run, kind, ", ".join([base, *parts]))


def _is_said(name: str, value: object) -> bool:
    return bool(value) or name not in (*_FLAGS, "from", "data")
