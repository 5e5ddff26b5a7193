"""The mazes of Nagashima, Morita and Takeuchi (2024): their files, and walks through them."""

from jaxrl.envs.maze.environment import Maze
from jaxrl.envs.maze.layout import Layout, generate_maze, read_maze

__all__ = ["Layout", "Maze", "generate_maze", "read_maze"]
