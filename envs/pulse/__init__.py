"""Pulse design problems, and the environment in which a policy draws pulses for one."""

from jaxrl.envs.pulse.environment import Pulse
from jaxrl.envs.pulse.problem import Problem
from jaxrl.envs.pulse.reader import load_problem

__all__ = ["Problem", "Pulse", "load_problem"]
