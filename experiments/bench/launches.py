"""`jaxrl bench launches`: what each program costs a GPU, counted from XLA's compiled code."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import jax
import pandas as pd

from jaxrl.errors import InputError
from jaxrl.experiments.bench.config import chosen
from jaxrl.experiments.commands import Command
from jaxrl.experiments.runs import Result
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.progress import progress
from jaxrl.utils import cores

# For each program and library, the command line of a process that prints its costs as JSON.
Jobs = Mapping[tuple[str, str], Sequence[str]]

VARIABLES = {  # of a process that is measured
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_TRACEBACK_FILTERING": "off",
}
_COLUMNS = ["launches", "branches", "all_reduces", "temporary_mb", "compile_seconds", "card"]


def deadline(minutes: float | None) -> float:
    return time.monotonic() + 60 * (minutes or math.inf)


def ours(only: Collection[str]) -> Jobs:
    """Returns the jobs of those programs, or of all."""
    from jaxrl.experiments.bench import programs

    names = chosen("program", only, programs.PROGRAMS)
    if names != ["two-devices"] and not any(find_spec(f"jax_cuda{n}_plugin") for n in (12, 13)):
        raise InputError(
            "bench launches needs XLA's GPU compiler, though no GPU: "
            'pip install "PATH/jaxrl[cuda]"'
        )
    return {(x, "jaxrl"): [sys.executable, "-P", "-m", programs.__name__, x] for x in names}


def tabulate(config: Command, jobs: Jobs, end: float) -> Result:
    """Runs the jobs side by side, and returns the `launches` table, with a row for each."""
    folder, failures = Folder(config, ["launches.csv"]), list[str]()

    def count(job: tuple[str, str]) -> dict[str, float | str]:
        program, _ = job
        advance(1, program)
        if time.monotonic() > end:
            failures.append(f"{program}: out of time")
            return {}
        done = subprocess.run(jobs[job], capture_output=True, text=True, env=_variables(program))
        if done.returncode:
            failures.append(f"{program}: {_last_line(done.stderr) or 'it was killed'}")
            return {}
        return json.loads(_last_line(done.stdout))

    with progress(config.quiet, len(jobs)) as advance, ThreadPoolExecutor(min(cores(), 4)) as pool:
        table = pd.DataFrame(list(pool.map(count, jobs)), columns=_COLUMNS)
    table = pd.DataFrame(list(jobs), columns=["program", "library"]).join(table)
    folder.write_table("launches.csv", table)
    summary = {"launches": table.to_dict("records")}
    return folder.finish(Result(summary, {"launches": table}, failure="; ".join(failures) or None))


def _variables(program: str) -> dict[str, str]:
    devices = 2 if program == "two-devices" else 1
    variables = os.environ | VARIABLES | {"JAX_NUM_CPU_DEVICES": str(devices)}
    # Without a GPU, the plugin offers its compiler only if JAX is told to use the CPU alone.
    if devices > 1 or jax.default_backend() != "gpu":
        variables["JAX_PLATFORMS"] = "cpu"
    return variables


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
