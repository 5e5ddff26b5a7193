"""The flags of `jaxrl train`, `evaluate` and `export`."""

from dataclasses import KW_ONLY, dataclass, field
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar, Literal

from tyro.conf import arg

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command, Training
from jaxrl.experiments.flags import (
    Assignments,
    Count,
    Environment,
    OwnAgent,
    OwnEnv,
    RunFolder,
    assignments,
    flag,
)


@dataclass(frozen=True)
class Train(Training):
    """Train an agent on any environment: ours, gymnax's, Gymnasium's or a suite's."""

    env: Environment
    """A name that `jaxrl envs` lists, such as CartPole-v1 or brax:ant; or your FILE.py:CLASS."""
    algo: Annotated[str, arg(metavar="{ppo,a2c,a3c,a3c++,pqn,dqn,sac,td3}")] = "ppo"
    """The algorithm. pqn and dqn are for discrete actions, and sac and td3 for continuous ones."""
    curiosity: bool = False
    """Add an intrinsic curiosity module's bonus to the reward. --set curiosity=rnd adds RND's."""
    recurrent: bool = False
    """Give the actor and the critic a GRU each. Not for dqn, sac or td3."""
    network: Literal["mlp", "conv", "nature"] = "mlp"
    """The encoder. conv is for pictures, and nature for large ones; Atari takes it for mlp."""
    agent: OwnAgent = field(default=None, kw_only=True)
    """Your function of (env, env_params) that returns an Agent, in place of --algo."""
    recipe: Annotated[str, arg(metavar="NAME")] = field(default="auto", kw_only=True)
    """PPO's settings for a suite: minatar, craftax, navix, brax, playground or atari; or none.
    By default the environment's own. Other flags win over it."""

    shaping: ClassVar[tuple[str, ...]] = ("algo", "curiosity", "recurrent", "network", "recipe")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("algo", "recurrent", "network"):
            if self.agent is not None and getattr(self, name) != getattr(Train, name):
                raise InputError(f"--{name} is for our agents; with --agent, your function decides")


@dataclass(frozen=True)
class Opening(Command):
    """The flags of a command that opens a trained agent."""

    run_dir: RunFolder
    """The folder that a training command wrote."""
    run: Count = None
    """Which run of a sweep, by its number in results.csv."""
    _: KW_ONLY
    best: bool = False
    """Take the best weights that --eval-every found, and not the last."""
    agent: OwnAgent = None
    """The run's --agent, if it had one. Code that only a folder names is never run."""
    env: OwnEnv = None
    """Likewise its environment, if that was your own."""


@dataclass(frozen=True)
class Evaluate(Opening):
    """Score a saved agent on fresh episodes."""

    episodes: Count = flag(None, 1, 100_000)
    """How many to play: 128, unless the study's page gives another number."""
    sample: bool = False
    """Draw the actions, in place of playing the likeliest."""
    set: Assignments = ()
    """Changes to the environment, such as env.gravity=12, or to evaluation_steps."""
    nominal: bool = field(default=False, kw_only=True)
    """Play in the world as it is without the run's domain randomization."""
    level: Annotated[str | None, arg(metavar="W-S", help_behavior_hint="")] = None
    """Another level of a game; short for --set env.level=W-S."""
    record: bool = False
    """Film an episode as episode.gif, if the environment can draw itself."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.settings():
            if not (name.startswith("env.") or name == "evaluation_steps"):
                raise InputError(f"--set {name}: only env.NAME and evaluation_steps may change")

    def settings(self) -> dict[str, Any]:
        return assignments("--set", self.set) | ({"env.level": self.level} if self.level else {})


@dataclass(frozen=True)
class Export(Opening):
    """Write a trained policy as one file that runs on JAX alone, or in onnxruntime."""

    sample: bool = False
    """Draw the actions, from a key that is then the last argument."""
    format: Literal["jax", "onnx"] = field(default="jax", kw_only=True)
    """A jax.export program, or an ONNX model. That needs the extra `onnx`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format == "onnx" and self.sample:
            raise InputError(
                "an ONNX model plays the likeliest actions; --sample needs --format jax"
            )
        require_exporter(self.format)


def require_exporter(format: str) -> None:
    if format == "onnx" and not find_spec("jax2onnx"):
        raise InputError('ONNX needs the extra: pip install "PATH/jaxrl[onnx]"')
