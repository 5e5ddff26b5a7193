"""Takes trials through a sweep's slots, and keeps a journal of those that are finished."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

import jax
import pandas as pd

from jaxrl.experiments.maze import trial
from jaxrl.experiments.runs.folder import CHECKPOINT, Folder, Log
from jaxrl.runtime import parallel
from jaxrl.runtime.slots import Slots
from jaxrl.runtime.sweeps import Plan
from jaxrl.utils import cores

__all__: list[str] = []

JOURNAL = f"{CHECKPOINT}/trials.csv"
CHUNK = 4  # updates between two looks from the host: a finished trial idles for 1.5 on average
ACCELERATOR_SLOTS = 256


class Trials(Plan):
    """A plan in which no two runs share a key: each has that of its own index."""

    def seed(self, run: int) -> int:
        return run


def open_journal(folder: Folder) -> Log:
    """Returns the journal, without any last row that a kill left unfinished."""
    path = folder.path and folder.path / JOURNAL
    return Log(folder, JOURNAL, path.read_bytes().rfind(b"\n") + 1 if path and path.exists() else 0)


def run(
    plan: Trials,
    todo: list[int],
    as_published: bool,
    width: int | None,
    report: Callable[[pd.DataFrame], None],
) -> dict[str, float]:
    """Gives `report` the trials' results as they finish. Returns the times, and the turns computed.

    One trial's weights fill a CPU's cache, so there each core has a thread with slots of its own.
    """
    mesh, on_cpu = parallel.mesh(), jax.default_backend() == "cpu"
    width = width or mesh.size * (1 if on_cpu else min(1 + len(todo) // 30, ACCELERATOR_SLOTS))
    threads = cores() if on_cpu and mesh.size == 1 else 1
    agent, waiting = plan.agents[0], queue.SimpleQueue[int | None]()
    for number in [*todo, *[None] * threads]:
        waiting.put(number)
    result = jax.tree_util.Partial(trial.result, as_published)
    stop, reporting = threading.Event(), threading.Lock()

    def begin() -> tuple[Slots, Iterator]:
        slots = Slots(plan, todo, width, mesh, CHUNK)
        chunks = slots.train(1e9, 0, iter(waiting.get, None))
        next(chunks)  # compiled
        return slots, chunks

    def work(slots: Slots, chunks: Iterator) -> int:
        turns = 0
        for _ in chunks:
            turns += slots.width * CHUNK * agent.num_envs
            if slots.finished:
                found = slots.take(slots.finished, result)
                visits = pd.DataFrame(found.pop("visits")).add_prefix("visits_")
                with reporting:
                    report(pd.DataFrame({"trial": slots.finished, **found}).join(visits))
            if stop.is_set():
                break
        return turns

    start = time.perf_counter()
    begun = [begin() for _ in range(threads)]
    compiled, cpu = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(threads) as pool:
        try:
            working = [pool.submit(work, *pair) for pair in begun]
            turns = sum(done.result() for done in as_completed(working))
        finally:
            stop.set()  # on Ctrl-C or an error, the other threads end too
    return {
        "compile_seconds": compiled - start,
        "run_seconds": time.perf_counter() - compiled,
        "cpu_seconds": time.process_time() - cpu,
        "turns": turns,
    }
