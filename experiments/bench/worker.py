"""A contender's process: it runs one round for each line that it reads, and answers in JSON.

A peer's Python runs this file too, so it needs nothing but the standard library.
"""

import json
import pkgutil
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

__all__: list[str] = []


class Timer:
    """Times the part of a round that is inside its `with`."""

    seconds = cpu_seconds = 0.0

    def __enter__(self) -> None:
        self._start = time.perf_counter(), time.process_time()

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start[0]
        self.cpu_seconds = time.process_time() - self._start[1]


# (timer, seed) -> how much work it did, and a result by which to compare it with its rival
Round = Callable[[Timer, int], tuple[float, float]]


def serve(name: str, arguments: dict[str, Any]) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    play: Round = pkgutil.resolve_name(name)(**arguments)
    for line in sys.stdin:
        work, result = play(timer := Timer(), int(line))
        times = {"seconds": timer.seconds, "cpu_seconds": timer.cpu_seconds}
        answer = {**times, "work": float(work), "result": float(result), **_peaks()}
        print(json.dumps(answer), file=answers, flush=True)


def _peaks() -> dict[str, float]:
    """Returns the largest resident size of this process or a child, and of any accelerator."""
    sizes = (resource.getrusage(x) for x in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peaks = {
        "peak_mb": max(x.ru_maxrss for x in sizes) / (1e6 if sys.platform == "darwin" else 1e3)
    }
    if "jax" in sys.modules and (stats := sys.modules["jax"].local_devices()[0].memory_stats()):
        peaks["device_mb"] = stats["peak_bytes_in_use"] / 1e6
    return peaks


if __name__ == "__main__":
    serve(sys.argv[1], json.loads(sys.argv[2]))
