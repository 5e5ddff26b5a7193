"""The flags of `jaxrl train` and `evaluate`."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from tyro.conf import Positional, arg

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command, Training
from jaxrl.experiments.flags import (
    Assignments,
    Count,
    RunFolder,
    assignments,
    flag,
)

__all__: list[str] = []


@dataclass(frozen=True)
class Train(Training):
    """Train an agent on any environment: ours, gymnax's, Gymnasium's or a suite's."""

    env: Annotated[Positional[str], arg(metavar="ENV")]
    """Its name, such as CartPole-v1, brax:ant or gymnasium:Taxi-v4. `jaxrl envs` lists them."""
    algo: Annotated[str, arg(metavar="{ppo,a2c,a3c,a3c++,pqn,dqn,sac,td3}")] = "ppo"
    """The algorithm. pqn and dqn are for discrete actions, and sac and td3 for continuous ones."""
    curiosity: bool = False
    """Add an intrinsic curiosity module's bonus to the reward. --set curiosity=rnd adds RND's."""
    recurrent: bool = False
    """Give the actor and the critic a GRU each. Not for dqn, sac or td3."""
    network: Literal["mlp", "conv", "nature"] = "mlp"
    """The encoder. conv is for pictures, and nature for large ones; Atari takes it for mlp."""

    shaping: ClassVar[tuple[str, ...]] = ("algo", "curiosity", "recurrent", "network")


@dataclass(frozen=True)
class Evaluate(Command):
    """Score a saved agent on fresh episodes."""

    run_dir: RunFolder
    """The folder that a training command wrote."""
    run: Count = None
    """Which run of a sweep, by its number in results.csv."""
    episodes: Count = flag(None, 1, 100_000)
    """How many to play: 128, unless the study's page gives another number."""
    sample: bool = False
    """Draw the actions, in place of playing the likeliest."""
    set: Assignments = ()
    """Changes to the environment, such as env.gravity=12, or to evaluation_steps."""
    level: Annotated[str | None, arg(metavar="W-S", help_behavior_hint="")] = None
    """Another level of a game; short for --set env.level=W-S."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.settings():
            if not (name.startswith("env.") or name == "evaluation_steps"):
                raise InputError(f"--set {name}: only env.NAME and evaluation_steps may change")

    def settings(self) -> dict[str, Any]:
        return assignments("--set", self.set) | ({"env.level": self.level} if self.level else {})
