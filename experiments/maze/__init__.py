"""The study of curiosity and boredom: `jaxrl maze study`, `replay` and `generate`."""

from jaxrl.experiments.maze.mazes import generate, replay
from jaxrl.experiments.maze.study import study

__all__ = ["generate", "replay", "study"]
