"""`jaxrl mario replay`: plays a list of actions by the package's own `step`, and films it."""

import io
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from jaxrl.envs.files.lists import read_list
from jaxrl.envs.mario import console
from jaxrl.errors import InputError
from jaxrl.experiments.mario.config import MarioReplay
from jaxrl.experiments.runs import Result
from jaxrl.experiments.runs.folder import Folder

MAX_ACTIONS = 100_000  # the game's clock runs out within 10,000 frames
FRAMES_A_PICTURE = 4  # at the least


def replay(config: MarioReplay) -> Result:
    """Returns the `steps` that the actions make, up to the end of the episode."""
    console.parse_level(config.level)
    actions = read_actions(config.file, config.actions)
    folder = Folder(config, ["steps.csv", "replay.gif"])
    steps, gif = play(actions, config.level, config.actions, config.skip)
    folder.write_table("steps.csv", steps)
    folder.write("replay.gif", gif)
    summary = {
        "steps": len(steps),
        "unplayed": len(actions) - len(steps),
        "x_pos": int(steps["x_pos"].iloc[-1]),
        "total_reward": float(steps["reward"].sum()),
        **{name: bool(steps[name].iloc[-1]) for name in ("terminated", "flag")},
    }
    return folder.finish(Result(summary, {"steps": steps}))


def read_actions(path: Path, action_set: str) -> list[int]:
    count = len(console.buttons(action_set))
    actions = read_list(path, "action", MAX_ACTIONS, [*console.BUTTONS, "jump"])
    if len(wrong := actions[~actions.isin(range(count))]):
        cause = f"{wrong.iloc[0]:g} is no action; {action_set} has 0 to {count - 1}"
        raise InputError(f"{path}, row {wrong.index[0]}: {cause}")
    return actions.astype(int).tolist()


def play(
    actions: Sequence[int], level: str, action_set: str, skip: int
) -> tuple[pd.DataFrame, bytes]:
    """Returns a row for each action that was played, and a GIF at the game's own speed."""
    buttons, rows, stride = console.buttons(action_set), [], -(-FRAMES_A_PICTURE // skip)
    with closing(console.emulator(level)) as nes:
        pictures = [_picture(nes.reset()[0])]
        for step, action in enumerate(actions, 1):
            total = 0.0
            for _ in range(skip):
                screen, reward, ended, _, info = nes.step(buttons[action])
                total += reward
                if ended:
                    break
            rows.append((step, info["x_pos"], total, int(ended), int(info["flag_get"])))
            if ended or step % stride == 0:
                pictures.append(_picture(screen))
            if ended:
                break
    gif, milliseconds = io.BytesIO(), round(1000 * stride * skip / 60, -1)
    pictures[0].save(
        gif, "GIF", save_all=True, append_images=pictures[1:], duration=milliseconds, loop=0
    )
    columns = ["step", "x_pos", "reward", "terminated", "flag"]
    return pd.DataFrame(rows, columns=columns), gif.getvalue()


def _picture(screen: np.ndarray) -> Image.Image:
    """Returns a copy with a palette. The console has 64 colours."""
    return Image.fromarray(np.ascontiguousarray(screen)).quantize(64)
