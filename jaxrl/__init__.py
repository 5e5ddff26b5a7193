"""Reinforcement learning as pure JAX functions, compiled whole.

Each name is imported when it is first used, so that `jaxrl --help` need not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl import bonuses, distributions, envs, losses, networks, returns, rollout, spaces
    from jaxrl.agent import Agent
    from jaxrl.core.stage import Context, Stage
    from jaxrl.core.state import State
    from jaxrl.errors import InputError
    from jaxrl.presets import make_agent
    from jaxrl.rollout import Batch
    from jaxrl.runtime.sweeps import Runs
    from jaxrl.settings import setting
    from jaxrl.stages.actor_critic import A2C, PPO
    from jaxrl.stages.bonus_critic import BonusCritic
    from jaxrl.stages.boredom import Boredom
    from jaxrl.stages.buffer import Buffer
    from jaxrl.stages.curiosity import ICM, RND
    from jaxrl.stages.dqn import DQN
    from jaxrl.stages.episodic import E3B, RIDE, Counts
    from jaxrl.stages.exploration import EpsilonArgmax, EpsilonGreedy
    from jaxrl.stages.keep_best import KeepBest
    from jaxrl.stages.lifelong import RE3, Disagreement, NovelD
    from jaxrl.stages.pqn import PQN
    from jaxrl.stages.replay import Replay
    from jaxrl.stages.sac import SAC
    from jaxrl.stages.td3 import TD3

__all__ = [
    "A2C",
    "DQN",
    "E3B",
    "ICM",
    "PPO",
    "PQN",
    "RE3",
    "RIDE",
    "RND",
    "SAC",
    "TD3",
    "Agent",
    "Batch",
    "BonusCritic",
    "Boredom",
    "Buffer",
    "Context",
    "Counts",
    "Disagreement",
    "EpsilonArgmax",
    "EpsilonGreedy",
    "InputError",
    "KeepBest",
    "NovelD",
    "Replay",
    "Runs",
    "Stage",
    "State",
    "bonuses",
    "distributions",
    "envs",
    "losses",
    "make_agent",
    "networks",
    "returns",
    "rollout",
    "setting",
    "spaces",
]

_HOMES = {
    "agent": ("Agent",),
    "errors": ("InputError",),
    "presets": ("make_agent",),
    "rollout": ("Batch",),
    "settings": ("setting",),
    "runtime.sweeps": ("Runs",),
    "stages.actor_critic": ("A2C", "PPO"),
    "stages.bonus_critic": ("BonusCritic",),
    "stages.boredom": ("Boredom",),
    "stages.buffer": ("Buffer",),
    "stages.curiosity": ("ICM", "RND"),
    "stages.dqn": ("DQN",),
    "stages.episodic": ("E3B", "RIDE", "Counts"),
    "stages.exploration": ("EpsilonArgmax", "EpsilonGreedy"),
    "stages.keep_best": ("KeepBest",),
    "stages.lifelong": ("RE3", "Disagreement", "NovelD"),
    "stages.pqn": ("PQN",),
    "core.stage": ("Context", "Stage"),
    "stages.replay": ("Replay",),
    "stages.sac": ("SAC",),
    "stages.td3": ("TD3",),
    "core.state": ("State",),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")
    home = next((module for module, names in _HOMES.items() if name in names), None)
    return getattr(import_module(f"jaxrl.{home}"), name) if home else import_module(f"jaxrl.{name}")


def __dir__() -> list[str]:
    return __all__
