"""Watches a training command: its clock, its progress bar, and when it should save or stop."""

import math
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Self

import jax
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from jaxrl.experiments.commands import Training
from jaxrl.runtime import parallel


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a command. `out` is its folder, if it can be resumed."""

    def __init__(self, number: int, out: Path | None):
        advice = f"; to go on, repeat the command with --resume --out {shlex.quote(str(out))}"
        super().__init__(f"stopped by {signal.Signals(number).name}{advice if out else ''}")
        self.number = number


@contextmanager
def progress(quiet: bool, total: float) -> Iterator[Callable[[float, str], None]]:
    """Yields a function that moves a bar on by an amount, and sets the text beside it."""
    bar = _bar(quiet)
    task = bar.add_task("compiling", total=total)
    with nullcontext() if bar.disable else bar:
        yield lambda amount, text: bar.update(task, advance=amount, description=text)


def _bar(quiet: bool) -> Progress:
    return Progress(
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        "{task.description}",
        console=Console(stderr=True),
        transient=True,
        disable=quiet or not sys.stderr.isatty() or jax.process_index() > 0,
    )


class Watch:
    """The time until a `begin` counts as compiling, and that until a `lap` as running.

    `seconds` are those two so far, for a run that is resumed.
    """

    def __init__(self, config: Training, seconds: Sequence[float]):
        self._config = config
        self._saved = self._lap = time.perf_counter()
        self._steps = self._signal = 0
        self.compile_seconds, self.run_seconds = seconds
        self._exits = ExitStack()
        self._bar = _bar(config.quiet)
        self._task = self._bar.add_task("compiling", total=None)
        self._return = math.nan

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._exits.enter_context(self._bar)
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def begin(self, steps: int, total: int) -> None:
        """Starts the clock, for a run that has made `steps` of its `total`."""
        now = time.perf_counter()
        self.compile_seconds, self._lap = self.compile_seconds + now - self._lap, now
        self._steps = steps
        self._bar.reset(self._task, total=total, completed=steps, description="")
        # Only from here on is there anything to save, and only the main thread gets signals.
        if self._config.out is not None and threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._exits.callback(signal.signal, number, signal.signal(number, self._on_signal))

    def lap(self, steps: int, mean_return: float) -> dict[str, float]:
        """Returns the timings of the stretch that ends now, at `steps`, and shows it."""
        now = time.perf_counter()
        speed = (steps - self._steps) / (now - self._lap)
        self.run_seconds += now - self._lap
        self._steps, self._lap = steps, now
        self._return = self._return if math.isnan(mean_return) else mean_return
        shown = "–" if math.isnan(self._return) else f"{self._return:.4g}"
        text = f"return {shown}  {speed:,.0f} steps/s"
        self._bar.update(self._task, completed=steps, description=text)
        return {"run_seconds": self.run_seconds, "steps_per_second": speed}

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Leaves some work out of both times."""
        start = time.perf_counter()
        yield
        self._lap += time.perf_counter() - start

    def save_if_due(self, save: Callable[[], None]) -> None:
        """Calls `save` if it is time to, or after a signal; then it raises `Interrupted`."""
        waited = time.perf_counter() - self._saved
        due, number = parallel.agree(waited >= self._config.checkpoint_seconds, self._signal)
        if due or number:
            save()
            self._saved = time.perf_counter()
        if number:
            raise Interrupted(number, self._config.out)

    def seconds(self) -> list[float]:
        return [self.compile_seconds, self.run_seconds]

    def _on_signal(self, number: int, _: object) -> None:
        if self._signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self._signal = number
