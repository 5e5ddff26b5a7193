"""The flags of `jaxrl microgrid`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from jaxrl.experiments.configs.shared import Command, File, RunFolder, Training

__all__ = ["MicrogridEvaluate", "MicrogridReplay", "MicrogridTrain"]

Days = Annotated[str | None, arg(metavar="DAYS", help_behavior_hint="")]


@dataclass(frozen=True)
class MicrogridTrain(Training):
    """Train a microgrid operator, and score it beside the baselines on the test days."""

    data: File = None
    """A CSV of hourly wind, temperature and prices. Without it the series is synthetic."""
    algo: Literal["ppo"] = "ppo"
    """The algorithm."""
    preset: Literal["paper", "latest"] = "paper"
    """The houses' constants: those of the published figures, or of the authors' last revision."""
    train_days: Days = None
    """Days from 0, such as 0-49,60-302. By default all but the test days."""
    test_days: Annotated[str, arg(metavar="DAYS")] = "50-59"
    """The days to score."""
    plot_days: Days = None
    """The days whose flows are drawn. By default the first test day."""
    steps: float = 5e6
    """Environment steps, of an hour each, rounded up to whole updates."""


@dataclass(frozen=True)
class MicrogridEvaluate(Command):
    """Score a saved microgrid operator beside the baselines."""

    run_dir: RunFolder
    """The folder that `microgrid train` wrote."""
    data: File = None
    """Another series. By default the run's own."""
    test_days: Days = None
    """The days to score. By default the run's own."""
    plot_days: Days = None
    """The days whose flows are drawn. By default the first test day."""


@dataclass(frozen=True)
class MicrogridReplay(Command):
    """Step the microgrid through given devices, actions and draws."""

    scenarios: Annotated[Positional[Path], arg(metavar="SCENARIOS.json")]
    """A JSON list of days to play."""
    data: File = None
    """A CSV of hourly wind, temperature and prices. Without it the series is synthetic."""
