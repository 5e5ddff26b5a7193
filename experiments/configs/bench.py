"""The flags of `jaxrl bench`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command, Count, File, require

__all__: list[str] = []

Name = Literal[
    "train",
    "sweep",
    "bloch",
    "microgrid",
    "maze",
    "mario",
    "scaling",
    "start",
    "all",
    "solve",
    "launches",
]


@dataclass(frozen=True)
class Bench(Command):
    """Time a part of jaxrl beside its peer or a baseline."""

    name: Positional[Name]
    """What to measure. `all` is those before it."""
    rounds: int = 5
    """How often each contender is timed, after a round that compiles. For solve, the seeds."""
    peer_python: File = None
    """The Python of an environment that has rejax, for train, sweep, solve and launches."""
    seeds: int = 32
    """The runs in sweep."""
    num_envs: Count = None
    """The environments in microgrid: by default 1,024, or 16,384 on an accelerator."""
    minutes: Annotated[float | None, arg(metavar="FLOAT", help_behavior_hint="")] = None
    """Stop after this long, and keep the benchmarks that are finished."""
    only: Annotated[tuple[str, ...], arg(metavar="NAME")] = field(default=(), kw_only=True)
    """Some of the tasks of solve, or of the programs of launches."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--rounds", self.rounds, 1, 1000)
        require("--seeds", self.seeds, 1, 100_000)
        require("--num-envs", 1 if self.num_envs is None else self.num_envs, 1, 2**20)
        require("--minutes", 1 if self.minutes is None else self.minutes, 0.01, 1e4)
        if self.only and self.name not in ("solve", "launches"):
            raise InputError("--only is for solve and launches")
