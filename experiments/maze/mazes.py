"""`jaxrl maze generate` and `replay`: the commands that train nothing."""

import jax
import numpy as np
import pandas as pd

from jaxrl.envs.maze import Layout, generate_maze, read_maze
from jaxrl.envs.maze.environment import Walk
from jaxrl.experiments.maze import figures
from jaxrl.experiments.maze.config import MazeGenerate, MazeReplay
from jaxrl.experiments.runs import Result
from jaxrl.experiments.runs.folder import Folder


def generate(config: MazeGenerate) -> Result:
    """Returns new mazes, as tables by their files' names."""
    generator = np.random.default_rng(config.seed)
    made = {f"{n:03}": generate_maze(config.size, generator) for n in range(config.count)}
    folder = Folder(config, ["*.csv", "mazes.png"])
    for name, layout in made.items():
        folder.write(f"{name}.csv", as_csv(layout))
    if folder.writable:
        folder.write_figure("mazes.png", figures.gallery(made))
    corners = [layout.corners for layout in made.values()]
    summary = {"size": config.size, "count": config.count, "corners": corners}
    return folder.finish(Result(summary, {n: pd.DataFrame(x.grid) for n, x in made.items()}))


def replay(config: MazeReplay) -> Result:
    """Returns the `path` that the actions take, as far as the goal."""
    layout = read_maze(config.maze)
    folder = Folder(config, ["path.csv", "path.png"])
    env, key = Walk([layout]), jax.random.key(0)
    params, step = jax.device_put(env.default_params), jax.jit(env.step_env)  # it has no time limit
    _, state = env.reset_env(key, params)
    corners, rewards, arrived = [layout.start], [0.0], False
    for action in config.moves():
        _, state, reward, arrived, _ = step(key, state, action, params)
        corners.append(int(state.corner))
        rewards.append(float(reward))
        if arrived:
            break

    rows, columns = layout.places[corners].T
    path = pd.DataFrame(
        {"row": rows, "col": columns, "corner": np.add(corners, 1), "reward": rewards}
    )
    path = path.rename_axis("step").reset_index()
    folder.write_table("path.csv", path)
    if folder.writable:
        folder.write_figure("path.png", figures.path(layout, path))
    summary = {
        "steps": len(path) - 1,
        "return": sum(rewards),
        "reached_goal": bool(arrived),
        "corners": layout.corners,
    }
    return folder.finish(Result(summary, {"path": path}))


def as_csv(layout: Layout) -> bytes:
    return pd.DataFrame(layout.grid).to_csv(header=False, index=False, lineterminator="\n").encode()
