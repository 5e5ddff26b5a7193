"""The flags of `jaxrl microgrid`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Assignments, Command, File, Training, assignments, require

__all__: list[str] = []

Days = Annotated[str | None, arg(metavar="DAYS", help_behavior_hint="")]


@dataclass(frozen=True)
class MicrogridTrain(Training):
    """Train a microgrid operator, and score it beside the baselines on the test days."""

    data: File = None
    """A CSV of hourly wind, temperature and prices. Without it the series is synthetic."""
    algo: Literal["ppo", "a3c++"] = "ppo"
    """The algorithm."""
    preset: Literal["paper", "latest"] = "paper"
    """The houses' constants: those of the published figures, or of the authors' last revision."""
    train_days: Days = None
    """Days from 0, such as 0-49,60-302. By default all but the test days."""
    test_days: Annotated[str, arg(metavar="DAYS")] = "50-59"
    """The days to score."""
    plot_days: Days = None
    """The days whose flows are drawn. By default the first test day."""
    steps: Annotated[Any, arg(metavar="FLOAT", constructor=float | None, help_behavior_hint="")] = (
        None
    )
    """Environment steps, of an hour each: by default 5e6, or 430,000 for a3c++."""

    def __post_init__(self) -> None:
        if self.steps is None:
            object.__setattr__(self, "steps", 4.3e5 if self.algo == "a3c++" else 5e6)
        super().__post_init__()
        _refuse_what_has_a_flag(self.settings(), "--train-days")


@dataclass(frozen=True)
class MicrogridPlan(Command):
    """Search for each test day's actions with hindsight, and score them beside the baselines."""

    data: File = None
    """A CSV of hourly wind, temperature and prices. Without it the series is synthetic."""
    preset: Literal["paper", "latest"] = "paper"
    """The houses' constants: those of the published figures, or of the authors' last revision."""
    test_days: Annotated[str, arg(metavar="DAYS")] = "50-59"
    """The days to plan and score."""
    plot_days: Days = None
    """The days whose flows are drawn. By default the first test day."""
    set: Assignments = ()
    """A constant of the grid, such as env.capacity_kwh=800."""
    candidates: int = 256
    """The plans that a round tries for each day."""
    rounds: int = 40
    """Rounds of the search."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--candidates", self.candidates, 2, 65_536)
        require("--rounds", self.rounds, 1, 100_000)
        _refuse_what_has_a_flag(self.settings(), "--test-days")
        for name in self.settings():
            if not name.startswith("env."):
                raise InputError(f"--set {name}: a plan has only the grid's settings, env.NAME")

    def settings(self) -> dict[str, Any]:
        return assignments("--set", self.set)


@dataclass(frozen=True)
class MicrogridEvaluate(Command):
    """Score a saved microgrid operator beside the baselines."""

    run_dirs: Annotated[
        Positional[str | Path | Sequence[str | Path]],
        arg(metavar="RUN_DIR…", constructor=tuple[Path, ...]),
    ]
    """What `microgrid train` wrote. Several a3c++ runs vote together, in the first's grid."""
    data: File = None
    """Another series. By default the run's own."""
    test_days: Days = None
    """The days to score. By default the run's own."""
    plot_days: Days = None
    """The days whose flows are drawn. By default the first test day."""

    def paths(self) -> list[Path]:
        given = [self.run_dirs] if isinstance(self.run_dirs, str | Path) else self.run_dirs
        paths = list(map(Path, given))
        if not paths or len({path.resolve() for path in paths}) < len(paths):
            raise InputError("give one or more run folders, each of them once")
        return paths


@dataclass(frozen=True)
class MicrogridReplay(Command):
    """Step the microgrid through given devices, actions and draws."""

    scenarios: Annotated[Positional[Path], arg(metavar="SCENARIOS.json")]
    """A JSON list of days to play."""
    data: File = None
    """A CSV of hourly wind, temperature and prices. Without it the series is synthetic."""


def _refuse_what_has_a_flag(settings: dict[str, Any], days_flag: str) -> None:
    flags = {"env.data": "--data", "env.preset": "--preset", "env.days": days_flag}
    for name in flags.keys() & settings.keys():
        raise InputError(f"--set {name}: use {flags[name]}")
