"""The flags of `jaxrl sweep`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import arg

from jaxrl.errors import InputError
from jaxrl.experiments.commands import (
    Assignments,
    Count,
    assignments,
    require,
)
from jaxrl.experiments.configs.train import Train

__all__: list[str] = []


@dataclass(frozen=True)
class Sweep(Train):
    """Train many seeds and settings as one compiled program."""

    seeds: int = 8
    """How many seeds each setting gets, counted from --seed."""
    grid: Annotated[Assignments, arg(metavar="NAME=V1,V2,…")] = ()
    """A setting and its values. Every combination is run."""
    rows: Annotated[
        Path | Sequence[Mapping[str, Any]] | None,
        arg(metavar="FILE", constructor=Path | None, help_behavior_hint=""),
    ] = None
    """A JSON list of settings to run, such as [{"lam": 0.9, "gamma": 0.98}, {"lam": 1}]."""
    slots: Count = None
    """How many runs train at a time. By default as many as have 16,384 environments a device."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--seeds", self.seeds, 1, 1_000_000)
        if self.slots is not None:
            require("--slots", self.slots, 1, 1_000_000)

    def axes(self) -> dict[str, Any]:
        """Returns the grid's values by name."""
        if isinstance(self.grid, Mapping):
            return dict(self.grid)
        axes = assignments("--grid", [text + "," * ("=" in text) for text in self.grid])
        for name, values in axes.items():
            if len(set(map(repr, values))) < len(values):
                raise InputError(f"--grid {name} repeats a value; write decimals as in 0.5")
        return axes
