"""The flags of `jaxrl mario`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from tyro.conf import Positional, arg

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command, Training
from jaxrl.experiments.flags import Count, flag

ENV_FLAGS = ("level", "observation", "reward", "actions", "skip", "threads")
_choice = partial(arg, help_behavior_hint="")


@dataclass(frozen=True, kw_only=True)
class Controls(Command):
    level: Annotated[str, arg(metavar="W-S")] = "1-1"
    """The world and the stage, from 1-1 to 8-4."""
    actions: Literal["simple", "complex", "right"] = "simple"
    """The button sets to choose from: 7, 12 or 5 of them."""
    skip: int = flag(4, 1, 60)
    """The frames for which an action is held."""


@dataclass(frozen=True, kw_only=True)
class MarioTrain(Controls, Training):
    """Train a curious agent to play Super Mario Bros."""

    steps: float = flag(2e5, 1, 1e15)
    """Actions to take, rounded up to whole updates."""
    level: Annotated[str, arg(metavar="W-S[,W-S…]")] = "1-1"
    """The world and the stage, from 1-1 to 8-4. Of a list, each episode draws one."""
    preset: Literal["default", "original"] = "default"
    """original is the method that we rebuild, mended to learn: pixels, A2C and the raw bonus."""
    observation: Annotated[Literal["tiles", "pixels", None], _choice(metavar="{tiles,pixels}")] = (
        None
    )
    """What the agent sees. By default tiles, or the preset's."""
    reward: Literal["dense", "sparse", "flag", "none"] = "dense"
    """What the game pays."""
    algo: Annotated[Literal["ppo", "a2c", None], _choice(metavar="{ppo,a2c}")] = None
    """The algorithm. By default ppo, or the preset's."""
    no_curiosity: bool = False
    """Leave out the ICM. --set curiosity=NAME puts another bonus in its place."""
    threads: Count = flag(None, 1, 1024)
    """Threads that step the emulators; by default one for each core. The result is the same."""
    eval_episodes: int = flag(32, 1, 1024)
    """Episodes on each level for the trained agent, and as many for a random one."""

    incidental = (*Training.incidental, "threads")
    shaping = ("preset", "observation", "reward", "algo", "no_curiosity")
    reserved: ClassVar = {f"env.{name}": f"use --{name}" for name in ENV_FLAGS}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.coordinator or self.distributed:
            raise InputError("the emulators train in one process; use --threads")


@dataclass(frozen=True)
class MarioReplay(Controls):
    """Play a list of actions, and film it."""

    file: Annotated[Positional[Path], arg(metavar="ACTIONS.txt")]
    """An action's index on each line, from 0."""

    inputs = ("file",)
