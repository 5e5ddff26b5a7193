"""The flags of `jaxrl compare`."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command
from jaxrl.experiments.flags import Assignments


@dataclass(frozen=True)
class Compare(Command):
    """Compare methods over tasks and seeds, with intervals and figures."""

    run_dirs: Annotated[Positional[tuple[Path, ...]], arg(metavar="RUN_DIR…")]
    """The folders of finished sweeps and trainings."""
    normalize: Literal["range", "none"] = "range"
    """range takes each task's scores from 0, the lowest seen, to 1, the best run's."""
    bounds: Annotated[Assignments, arg(metavar="TASK=LOW:HIGH")] = ()
    """The returns that count as 0 and 1 on a task, such as a random and a human player's."""
    names: Annotated[
        str | Sequence[str] | None,
        arg(metavar="A,B,…", constructor=str | None, help_behavior_hint=""),
    ] = None
    """Other names for the methods, in the order in which comparison.csv lists them."""
    same_task: bool = False
    """Pool runs though their environment's file was edited, as when only an agent in it was."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.paths():
            raise InputError("compare needs the folder of at least one run")
        if self.ends() and self.normalize == "none":
            raise InputError(
                "--bounds normalizes the scores, so it cannot go with --normalize none"
            )

    def paths(self) -> list[Path]:
        one = isinstance(self.run_dirs, str | os.PathLike)
        return [Path(x) for x in ([self.run_dirs] if one else self.run_dirs)]  # type: ignore

    def ends(self) -> dict[str, tuple[float, float]]:
        """Returns --bounds by task. A task's name may hold any sign."""
        given = self.bounds
        pairs = (
            given.items() if isinstance(given, Mapping) else (x.rpartition("=")[::2] for x in given)
        )
        found = {}
        for task, x in pairs:
            try:
                low, high = map(float, x.split(":") if isinstance(x, str) else x)
            except (TypeError, ValueError):
                low = high = math.nan
            if not (task and -math.inf < low < high < math.inf):
                raise InputError(f"--bounds takes TASK=LOW:HIGH, with LOW the less, not {task}={x}")
            found[task.strip()] = low, high
        return found
