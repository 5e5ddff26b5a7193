"""What a notebook shows: a progress bar, and an agent in a few lines."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from jaxrl.core.definition import Definition
from jaxrl.types import Metrics

SECONDS = 0.25  # between two drawings of the bar


@contextmanager
def bar(total: int, made: int = 0) -> Iterator[Callable[[Metrics], None]]:
    """Gives what takes each chunk's metrics, towards `total` updates. The bar goes at the end."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        yield lambda metrics: None
        return
    from IPython.display import HTML, display

    handle, drawn, text = display(HTML("compiling"), display_id=True), 0.0, ""

    def show(metrics: Metrics) -> None:
        nonlocal made, drawn, text
        made += len(metrics.get("loss", ()))
        if metrics and (episodes := metrics["episodes"].sum()):
            text = f", return {metrics['return_sum'].sum() / episodes:.4g}"
        if time.monotonic() > drawn + SECONDS:
            drawn, progress = (
                time.monotonic(),
                f'<progress value="{made}" max="{total}"></progress>',
            )
            handle.update(HTML(f"{progress} {made:,} of {total:,} updates{text}"))

    try:
        yield show
    finally:
        handle.update(HTML(""))


def described(agent: Definition) -> str:
    """Returns an agent's parts and its main settings."""
    names = "num_envs", "num_steps", "epochs", "minibatches", "learning_rate", "gamma"
    stages = ", ".join(type(stage).__name__ for stage in agent.stages)
    return (
        f"{type(agent).__name__}({type(agent.env).__name__}, {type(agent.network).__name__}, "
        f"stages=({stages}),\n  {', '.join(f'{x}={getattr(agent, x)}' for x in names)};\n"
        "  settings() has the rest)"
    )
