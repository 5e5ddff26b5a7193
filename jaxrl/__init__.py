"""Reinforcement learning as pure JAX functions, compiled whole."""

from jaxrl import distributions, envs, losses, networks, returns, rollout
from jaxrl.agent import Agent, State
from jaxrl.boredom import Boredom
from jaxrl.curiosity import ICM, RND
from jaxrl.greedy import EpsilonArgmax, KeepBest, Replay
from jaxrl.presets import make_agent
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.stages import A2C, PPO, Context, Stage
from jaxrl.sweeps import Runs
from jaxrl.utils import InputError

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
