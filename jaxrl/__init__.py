"""Reinforcement learning as pure JAX functions, compiled whole.

Each name is imported when it is first used, so that `jaxrl --help` need not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl import distributions, envs, losses, networks, returns, rollout
    from jaxrl.agent import Agent
    from jaxrl.boredom import Boredom
    from jaxrl.curiosity import ICM, RND
    from jaxrl.errors import InputError
    from jaxrl.greedy import EpsilonArgmax, KeepBest, Replay
    from jaxrl.loop import State
    from jaxrl.presets import make_agent
    from jaxrl.rollout import Batch
    from jaxrl.settings import setting
    from jaxrl.stages import A2C, PPO, Context, Stage
    from jaxrl.sweeps import Runs

__all__ = [
    "A2C",
    "ICM",
    "PPO",
    "RND",
    "Agent",
    "Batch",
    "Boredom",
    "Context",
    "EpsilonArgmax",
    "InputError",
    "KeepBest",
    "Replay",
    "Runs",
    "Stage",
    "State",
    "distributions",
    "envs",
    "losses",
    "make_agent",
    "networks",
    "returns",
    "rollout",
    "setting",
]

_HOMES = {
    "agent": ("Agent",),
    "boredom": ("Boredom",),
    "curiosity": ("ICM", "RND"),
    "errors": ("InputError",),
    "greedy": ("EpsilonArgmax", "KeepBest", "Replay"),
    "loop": ("State",),
    "presets": ("make_agent",),
    "rollout": ("Batch",),
    "settings": ("setting",),
    "stages": ("A2C", "PPO", "Context", "Stage"),
    "sweeps": ("Runs",),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")
    home = next((module for module, names in _HOMES.items() if name in names), None)
    return getattr(import_module(f"jaxrl.{home}"), name) if home else import_module(f"jaxrl.{name}")


def __dir__() -> list[str]:
    return __all__
