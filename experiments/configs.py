"""What each command takes. A field is a flag, and its docstring the flag's help."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, UseAppendAction, arg

from jaxrl.utils import InputError

__all__ = [
    "BenchMicrogrid",
    "BenchSweep",
    "BenchTrain",
    "Evaluate",
    "MicrogridEvaluate",
    "MicrogridReplay",
    "MicrogridTrain",
    "Sweep",
    "Train",
]

# From Python a dict, and from the command line a flag that may be repeated.
Assignments = Annotated[
    Mapping[str, Any] | Sequence[str],
    arg(metavar="NAME=VALUE", constructor=Annotated[list[str], UseAppendAction]),
]
Folder = Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")]
File = Annotated[Path | None, arg(metavar="FILE", help_behavior_hint="")]
Days = Annotated[str | None, arg(metavar="DAYS", help_behavior_hint="")]
Count = Annotated[int | None, arg(metavar="INT", help_behavior_hint="")]
RunFolder = Annotated[Positional[Path], arg(metavar="RUN_DIR")]


@dataclass(frozen=True, kw_only=True)
class Command:
    out: Folder = None
    """The folder to write. The command line's default is a new one under runs/."""
    seed: int = 0
    """The same seed, settings and device give the same numbers."""
    quiet: bool = False
    """Show no progress bar."""

    def __post_init__(self) -> None:
        require("--seed", self.seed, 0, 2**31 - 1)

    def flags(self) -> dict[str, Any]:
        """Returns the flags that bear on the result."""
        return {name: x for name, x in vars(self).items() if name not in ("out", "quiet")}


@dataclass(frozen=True, kw_only=True)
class Training(Command):
    steps: float = 1e6
    """Environment steps, rounded up to whole updates."""
    num_envs: Count = None
    """Environments that step together; short for --set num_envs=N."""
    set: Assignments = ()
    """Any other setting, such as gamma=0.9 or env.gravity=9. config.json lists them all."""
    resume: bool = False
    """Go on with the run in --out, or begin it. A larger --steps extends it."""
    checkpoint_seconds: float = 60
    """The time between checkpoints."""
    coordinator: Annotated[str | None, arg(metavar="HOST:PORT", help_behavior_hint="")] = None
    """Where process 0 listens, to train in several processes."""
    num_processes: Count = None
    """How many processes there are."""
    process_id: Count = None
    """Which this one is, from 0."""
    distributed: bool = False
    """Train in several processes, where JAX finds the cluster itself: Slurm or a TPU pod."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--steps", self.steps, 1, 1e15)
        require("--checkpoint-seconds", self.checkpoint_seconds, 0, float("inf"))
        if self.resume and self.out is None:
            raise InputError("--resume needs --out, the folder of the run")
        given = [x is not None for x in (self.coordinator, self.num_processes, self.process_id)]
        if any(given) and not (all(given) or self.distributed):
            raise InputError("--coordinator, --num-processes and --process-id go together")
        if self.coordinator is not None:
            host, _, port = self.coordinator.rpartition(":")
            if not (host and port.isdecimal() and 0 < int(port) < 2**16):
                raise InputError(f"--coordinator takes HOST:PORT, not {self.coordinator!r}")
        if self.num_processes is not None:
            require("--num-processes", self.num_processes, 1, 2**20)
            require("--process-id", self.process_id or 0, 0, self.num_processes - 1)

    def settings(self) -> dict[str, Any]:
        """Returns what `set` and `num_envs` ask for, by name."""
        values = assignments("--set", self.set)
        if self.num_envs is None:
            return values
        if values.setdefault("num_envs", self.num_envs) != self.num_envs:
            raise InputError("--num-envs and --set num_envs disagree; give one of them")
        return values


@dataclass(frozen=True)
class Train(Training):
    """Train an agent on any environment, ours or gymnax's."""

    env: Annotated[Positional[str], arg(metavar="ENV")]
    """Its name, such as CartPole-v1."""
    algo: Annotated[str, arg(metavar="{ppo,a2c,a3c}")] = "ppo"
    """The algorithm."""
    curiosity: bool = False
    """Add an intrinsic curiosity module's bonus to the reward."""
    recurrent: bool = False
    """Give the actor and the critic a GRU each."""
    network: Literal["mlp", "conv"] = "mlp"
    """The encoder; conv is for observations that are pictures."""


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


@dataclass(frozen=True)
class Evaluate(Command):
    """Score a saved agent on fresh episodes."""

    run_dir: RunFolder
    """The folder that a training command wrote."""
    run: Count = None
    """Which run of a sweep, by its number in results.csv."""
    episodes: int = 128
    """How many to play."""
    sample: bool = False
    """Draw the actions, in place of playing the likeliest."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--episodes", self.episodes, 1, 100_000)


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


@dataclass(frozen=True, kw_only=True)
class Bench(Command):
    rounds: int = 7
    """How many times each contender is timed, in turn."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--rounds", self.rounds, 1, 1000)


@dataclass(frozen=True)
class BenchTrain(Bench):
    """Time PPO on CartPole-v1 beside rejax."""

    peer_python: File = None
    """The Python of an environment that has rejax. Without it only jaxrl is timed."""
    updates: int = 32
    """Updates of 65,536 steps in each timing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--updates", self.updates, 1, 10_000)


@dataclass(frozen=True)
class BenchSweep(Bench):
    """Time a sweep of small CartPole agents beside the same runs one after another."""

    seeds: int = 64
    """How many runs."""
    processes: bool = False
    """Also time, once, a process for each run, as many at a time as there are cores."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--seeds", self.seeds, 1, 100_000)


@dataclass(frozen=True)
class BenchMicrogrid(Bench):
    """Time the microgrid alone, with observations and random actions."""

    num_envs: int = 1024
    """Environments that step together."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("--num-envs", self.num_envs, 1, 2**20)


def require(flag: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{flag} must be from {low:,.0f} to {high:,.0f}, not {value}")


def assignments(flag: str, given: Mapping[str, Any] | Sequence[str]) -> dict[str, Any]:
    """Returns texts such as "gamma=0.9" as a dict. A dict is returned as it is."""
    if isinstance(given, Mapping):
        return dict(given)
    values = {}
    for text in given:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise InputError(f"{flag} takes NAME=VALUE, not {text!r}")
        name = name.replace("-", "_")
        if name in values:
            raise InputError(f"{flag} gives {name} twice")
        values[name] = _value(value)
    return values


def _value(text: str) -> Any:
    """Returns a number, true, false, none or text; or for "1,2" or "[1,2]" a list of them."""
    items = [item.strip() for item in re.split(r",(?![^\[(]*[\])])", text)]
    if len(items) > 1:
        return [_value(item) for item in items if item]
    if inside := re.fullmatch(r"[\[(](.*)[\])]", text):
        return _value(f"{inside[1]},")
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None, "null": None}.get(text.lower(), text)
