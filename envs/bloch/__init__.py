"""The Bloch simulator: what an RF pulse does to spins, differentiably."""

from jaxrl.envs.bloch.simulator import GAMMA, energy, magnetization, rephase

__all__ = ["GAMMA", "energy", "magnetization", "rephase"]
