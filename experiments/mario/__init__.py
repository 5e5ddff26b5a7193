"""Curiosity on Super Mario Bros: `jaxrl mario train` and `replay`."""

from jaxrl.experiments.mario.film import replay
from jaxrl.experiments.mario.study import train

__all__ = ["replay", "train"]
