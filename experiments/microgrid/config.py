"""The flags of `jaxrl microgrid`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from tyro.conf import Positional, Suppress, arg

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command, Training
from jaxrl.experiments.flags import Assignments, Count, File, Steps, flag
from jaxrl.experiments.sweep.config import Sweeping

STEPS = {"ppo, realistic": (3e6, 5000), "ppo": (5e6, 5000), "a3c++": (430_000, 5000)}
_RESERVED = {"env.data": "use --data", "env.preset": "use --preset"}
Preset = Literal["paper", "latest", "realistic"]
Days = Annotated[str | None, arg(metavar="DAYS", help_behavior_hint="")]


@dataclass(frozen=True)
class MicrogridTrain(Training):
    """Train a microgrid operator, and score it beside the baselines on the test days."""

    data: File = None
    """A CSV of hourly wind, temperature and prices. Without it the series is synthetic."""
    algo: Literal["ppo", "a3c++"] = "ppo"
    """The algorithm."""
    preset: Annotated[Any, arg(constructor=Preset | None, help_behavior_hint="")] = None
    """By default realistic, with exact accounts; for a3c++ paper, the published figures' model."""
    train_days: Days = None
    """Days from 0, such as 0-49,60-302. By default all but the test days."""
    test_days: Days = None
    """The days to score. By default every fifth week, as w4-42/5; in the authors' model 50-59."""
    plot_days: Days = None
    """The days whose flows are drawn. By default the first test day."""
    steps: Steps = flag(None, 1, 1e15)
    """Steps of an hour. By default 3e6, or 5e6 in the authors' model, or 430,000 for a3c++; and at
    least 5,000 for each environment."""

    inputs = ("data",)
    shaping: ClassVar[tuple[str, ...]] = ("algo", "preset")
    rivals: ClassVar = {"test_days": "train_days"}
    reserved: ClassVar = _RESERVED | {"env.days": "use --train-days"}

    def __post_init__(self) -> None:
        if self.preset is None:
            object.__setattr__(self, "preset", "paper" if self.algo == "a3c++" else "realistic")
        super().__post_init__()

    def default_steps(self) -> tuple[float, float]:
        return STEPS.get(f"{self.algo}, {self.preset}") or STEPS[self.algo]


@dataclass(frozen=True, kw_only=True)
class MicrogridSweep(MicrogridTrain, Sweeping):
    """Train operators of many seeds and settings in one program, and score them on test days."""

    plot_days: Suppress[None] = None
    seeds: int = flag(4, 1, 1_000_000)
    """How many seeds each setting gets, counted from --seed."""
    grid: Annotated[Assignments, arg(metavar="NAME=V1,V2,…")] = ()
    """A setting and its values, such as env.capacity_kwh=0,500. Every combination is run."""
    rows: Suppress[Sequence[Mapping[str, Any]] | None] = None
    """From Python or --config: settings to run, each combined with the grid."""
    slots: Count = flag(None, 1, 1_000_000)
    """How many runs train at a time. By default as many as have 16,384 environments a device."""
    folds: bool = False
    """Hold back each block of four weeks in turn, and score it beside the baselines."""

    incidental = (*MicrogridTrain.incidental, "slots")
    shaping = (*MicrogridTrain.shaping, "grid", "folds")
    noted = (*MicrogridTrain.noted, "row_settings")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.folds and (self.test_days or self.train_days):
            raise InputError(
                "--folds chooses the days itself; leave out --test-days and --train-days"
            )
        if self.folds and self.from_:
            raise InputError("--folds takes no --from, whose weights have seen the held-back days")


@dataclass(frozen=True)
class MicrogridPlan(Command):
    """Search for each test day's actions with hindsight, and score them beside the baselines."""

    data: File = None
    """A CSV of hourly wind, temperature and prices. Without it the series is synthetic."""
    preset: Preset = "realistic"
    """One with exact accounts, the published figures' model, or the authors' last revision."""
    test_days: Days = None
    """The days to plan and score. By default every fifth week; in the authors' model, 50-59."""
    plot_days: Days = None
    """The days whose flows are drawn. By default the first test day."""
    set: Assignments = ()
    """A constant of the grid, such as env.capacity_kwh=800."""
    candidates: int = flag(256, 2, 65_536)
    """The plans that a round tries for each episode."""
    rounds: int = flag(40, 1, 100_000)
    """Rounds of the search."""

    inputs = ("data",)
    shaping = ("preset",)
    reserved: ClassVar = _RESERVED | {"env.days": "use --test-days"}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.settings():
            if not name.startswith("env."):
                raise InputError(f"--set {name}: a plan has only the grid's settings, env.NAME")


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

    inputs = ("data",)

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

    inputs = ("scenarios", "data")
