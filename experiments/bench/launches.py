"""`jaxrl bench launches`: what each program costs a GPU, counted from XLA's compiled code."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import pandas as pd

from jaxrl.errors import InputError
from jaxrl.experiments.bench.config import Bench
from jaxrl.experiments.bench.race import Contender, deadline, race
from jaxrl.experiments.bench.sizes import SMALL, TRAIN
from jaxrl.experiments.runs import Result
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.progress import progress
from jaxrl.utils import cores

_COLUMNS = ["launches", "branches", "all_reduces", "temporary_mb", "compile_seconds", "card"]
_REJAX = {  # it has no convolution or memory
    "sweep": {"settings": SMALL, "seeds": 1024},
    **{
        "standard" if algo == "ppo" else algo: {"algo": algo, "env": env, "settings": x, "seeds": 1}
        for algo, (env, x, _) in TRAIN.items()
    },
}


def run(config: Bench) -> Result:
    """Returns the `launches` table: a row for each program and library."""
    from jaxrl.experiments.bench.programs import PROGRAMS

    names = config.chosen("program", PROGRAMS)
    if names != ["two-devices"] and not any(find_spec(f"jax_cuda{n}_plugin") for n in (12, 13)):
        raise InputError(
            "bench launches needs XLA's GPU compiler, though no GPU: "
            'pip install "PATH/jaxrl[cuda]"'
        )
    # Without a GPU, the plugin offers its compiler only if JAX is told to use the CPU alone.
    contender = partial(Contender, cpu_only=jax.default_backend() != "gpu")
    jobs = {}
    for name in names:
        devices: Any = {"cpu_devices": 2, "cpu_only": True} if name == "two-devices" else {}
        jobs[name, "jaxrl"] = contender("programs:count", {"name": name}, **devices)
        if config.peer_python and name in _REJAX:
            work = _REJAX[name] | {"with_replacement": True}
            jobs[name, "rejax"] = contender("peer:count", work, config.peer_python)
    folder, end, failures = Folder(config, ["launches.csv"]), deadline(config.minutes), []

    def count(job: tuple[str, str]) -> dict[str, Any]:
        try:
            found = race({job[0]: jobs[job]}, range(1), end, lambda x: advance(1, x)).iloc[0]
        except ChildProcessError as error:
            failures.append(f"{job[0]}: {error}")
            return {}
        return {"compile_seconds": found["seconds"], **found}

    with progress(config.quiet, len(jobs)) as advance, ThreadPoolExecutor(min(cores(), 4)) as pool:
        table = pd.DataFrame(list(pool.map(count, jobs)), columns=_COLUMNS)
    table = pd.DataFrame(list(jobs), columns=["program", "library"]).join(table)
    folder.write_table("launches.csv", table)
    summary = {"launches": table.to_dict("records")}
    return folder.finish(Result(summary, {"launches": table}, failure="; ".join(failures) or None))
