"""Sends a run's metrics where its user already looks: TensorBoard, or a function of theirs."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import jax

Row = dict[str, float]
_PLACE = ("run", "seed", "update", "iteration", "env_steps")  # where a row is: these are no curves


@contextmanager
def publisher(config: Any, steps: int = 0) -> Iterator[Callable[[Row], Row]]:
    """Yields a function that publishes a row, and returns it. A resumed run has made `steps`."""
    with ExitStack() as exits:
        first, board = jax.process_index() == 0, None
        if config.tensorboard and config.out and first:
            from tensorboardX import SummaryWriter

            # TensorBoard then hides what was logged after the checkpoint.
            folder, purge = str(Path(config.out, "tensorboard")), steps + 1 if steps else None
            board = exits.enter_context(SummaryWriter(folder, purge_step=purge, flush_secs=10))

        def publish(row: Row) -> Row:
            if getattr(config, "log", None) and first:
                config.log(dict(row))
            suffix = f"/run_{row['run']}" if "run" in row else ""
            for name, value in row.items():
                if board and name not in _PLACE and not math.isnan(value):
                    board.add_scalar(name + suffix, value, row["env_steps"])
            return row

        yield publish
