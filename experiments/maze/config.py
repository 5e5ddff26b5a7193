"""The flags of `jaxrl maze`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from tyro.conf import Positional, arg

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command
from jaxrl.experiments.flags import Assignments, Count, flag, parse_list, require


@dataclass(frozen=True)
class MazeStudy(Command):
    """Run curious agents in mazes until they are bored."""

    mazes: Annotated[
        Positional[Sequence[str | Path]], arg(metavar="MAZES", constructor=tuple[Path, ...])
    ] = ()
    """CSV files, or folders of them. By default three new mazes each of size 7, 9 and 11."""
    alphas: Annotated[str | Sequence[Any], arg(metavar="A,A,…", constructor=tuple[str, ...])] = (
        "0.1,0.3,0.5,0.7,0.9",
    )
    """The strengths of curiosity."""
    trials: int = flag(10, 1, 1_000_000)
    """For each maze and alpha. The paper has 100."""
    as_published: bool = False
    """Keep the original's faults, to compare with its table."""
    no_curiosity: bool = False
    """The control: no ICM and no boredom, so the step budget ends each trial."""
    set: Assignments = ()
    """Any other setting, such as boredom.threshold=10. --help lists them."""
    num_envs: Count = None
    """The workers in a trial; short for --set num_envs=N."""
    slots: Count = flag(None, 1, 100_000)
    """How many trials one program vmaps. By default 1 for each CPU core, and 256 on a GPU."""
    resume: bool = False
    """Keep the trials that are finished in --out, and run the others."""

    inputs = ("mazes",)
    incidental = (*Command.incidental, "slots")
    shaping = ("no_curiosity",)
    noted = ("layouts",)
    reserved: ClassVar = {
        "icm.scale": "it is half of each of --alphas",
        "icm.fade": "a trial has no set length to fade over",
        "env.late_goal": "use --as-published",
        "pause": "a worker's rollout ends with its round",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.mazes, str | Path):
            object.__setattr__(self, "mazes", (self.mazes,))
        self.strengths()

    def strengths(self) -> list[float]:
        """Returns the alphas."""
        alphas = parse_list(self.alphas)
        if not alphas or not all(type(x) in (int, float) and 0 <= x <= 1e6 for x in alphas):
            raise InputError(f"--alphas takes numbers from 0 up, such as 0.1,0.5, not {alphas}")
        if len(set(alphas)) < len(alphas):
            raise InputError("--alphas repeats a value; write decimals as in 0.5")
        return [0.0] if self.no_curiosity else list(map(float, alphas))


@dataclass(frozen=True)
class MazeReplay(Command):
    """Walk a maze by given actions."""

    maze: Annotated[Positional[Path], arg(metavar="MAZE.csv")]
    """A CSV of 1 (wall), 0 (path), -1 (start) and 99 (goal)."""
    actions: Annotated[str, arg(metavar="WNES…")]
    """A letter for each move; north is up."""

    inputs = ("maze",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require("the length of --actions", len(self.moves()), 0, 100_000)

    def moves(self) -> list[int]:
        letters = re.sub(r"[\s,;]", "", self.actions).upper()
        if bad := re.search("[^WNES]", letters):
            raise InputError(f"--actions: move {bad.end()} is {bad[0]!r}, and not W, N, E or S")
        return ["WNES".index(letter) for letter in letters]


@dataclass(frozen=True)
class MazeGenerate(Command):
    """Write random mazes."""

    size: int = 11
    """Rows and columns, with the outer wall: odd, and at least 5."""
    count: int = flag(1, 1, 10_000)
    """How many."""
