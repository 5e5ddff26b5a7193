"""The study of curiosity and boredom: `jaxrl maze study`, `replay` and `generate`."""

from jaxrl.experiments.maze.command import study
from jaxrl.experiments.maze.mazes import generate, replay

__all__ = ["generate", "replay", "study"]
