"""The Bloch simulator: what an RF pulse does to spins, differentiably."""

from jaxrl.envs.bloch.simulator import GAMMA, Gradient, energy, magnetization, rephase

__all__ = ["GAMMA", "Gradient", "energy", "magnetization", "rephase"]
