"""Times contenders in turn, so that they share the machine's noise. Each has its own process."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from jaxrl.experiments.bench.launches import VARIABLES
from jaxrl.utils import cores

CHECKOUT = Path(__file__).parents[1]


class OutOfTime(ChildProcessError):
    """A contender was still going at the deadline."""


@dataclasses.dataclass(frozen=True)
class Contender:
    workload: str  # a module of this package and its function, such as "workloads:train"
    arguments: Mapping[str, Any]
    python: Path | None = None  # a peer's
    cpu_devices: int = 1
    one_core: bool = False  # idle threads spin, which would count as CPU time


def race(
    contenders: Mapping[str, Contender],
    seeds: range,
    deadline: float,
    advance: Callable[[str], None],
    at_once: bool = True,
) -> pd.DataFrame:
    """Returns a row for each round and contender. Round 0 compiles, and may be played `at_once`.

    A contender that fails, or is still going at the `deadline`, raises `ChildProcessError`.
    """
    with ExitStack() as exits:
        pool = exits.enter_context(ThreadPoolExecutor(max(1, cores() // 4) if at_once else 1))
        started = {name: _start(exits, x, deadline) for name, x in contenders.items()}

        def play(number: int, name: str) -> dict[str, Any]:
            advance(name)
            return {"round": number, "contender": name, **started[name](seeds[number])}

        rows = list(pool.map(play, [0] * len(started), started))  # with cores to spare, at once
        rows += [play(number, name) for number in range(1, len(seeds)) for name in started]
    return pd.DataFrame(rows)


def _start(exits: ExitStack, contender: Contender, deadline: float) -> Callable[[int], Any]:
    """Returns a function that plays a round. The process begins with its first."""
    python = Path(contender.python or sys.executable).absolute()
    workload, arguments = f"benchmarks.{contender.workload}", json.dumps(contender.arguments)
    command = [str(python), "-m", "benchmarks.worker", workload, arguments]
    variables = os.environ | VARIABLES | {"JAX_NUM_CPU_DEVICES": str(contender.cpu_devices)}
    errors, pipe = exits.enter_context(tempfile.TemporaryFile("w+")), subprocess.PIPE  # noqa: SIM115
    process: Any = None

    def play(seed: int) -> Any:
        nonlocal process
        if process is None:
            options: Any = {"stdin": pipe, "stdout": pipe, "stderr": errors, "env": variables}
            process = exits.enter_context(
                subprocess.Popen(command, bufsize=0, cwd=CHECKOUT, **options)
            )
            exits.callback(process.terminate)
            if contender.one_core and hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(process.pid, {min(os.sched_getaffinity(0))})
        alarm = threading.Timer(min(deadline - time.monotonic(), 1e6), process.terminate)
        alarm.start()
        try:
            process.stdin.write(b"%d\n" % seed)
            answer = process.stdout.readline()
        except BrokenPipeError:
            answer = None
        finally:
            alarm.cancel()
        if not answer:
            if time.monotonic() >= deadline:
                raise OutOfTime(f"{contender.workload} ran out of time")
            errors.seek(0)
            cause = errors.read().strip().rpartition("\n")[2]
            raise ChildProcessError(f"{contender.workload} failed: {cause or 'it was killed'}")
        return json.loads(answer)

    return play
