"""The emulator, with a level loaded and a list of button sets."""

import re
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from jaxrl.errors import InputError, unknown

ACTIONS = {"simple": "SIMPLE_MOVEMENT", "complex": "COMPLEX_MOVEMENT", "right": "RIGHT_ONLY"}
BUTTONS = {"NOOP": 0, "A": 1, "B": 2, "up": 16, "down": 32, "left": 64, "right": 128}


def installed() -> bool:
    return all(map(find_spec, ("nes_py", "gym_super_mario_bros")))


def require_extra() -> None:
    if not installed():
        python = " on Python 3.13 or later" if sys.version_info < (3, 13) else ""
        raise InputError(f'Mario needs the extra: pip install "PATH/jaxrl[mario]"{python}')


def parse_level(level: str) -> tuple[int, int]:
    """Returns the world and the stage of a level such as "1-2"."""
    if not (match := re.fullmatch(r"\s*([1-8])\s*[-–_.]\s*([1-4])\s*", str(level))):
        raise InputError(f"the level must be WORLD-STAGE, from 1-1 to 8-4, not {level!r}")
    return int(match[1]), int(match[2])


def parse_levels(levels: str | Sequence[str]) -> list[str]:
    """Returns each level of a list, or of a text such as "1-1,1-2", as WORLD-STAGE."""
    given = levels.strip().rstrip(",").split(",") if isinstance(levels, str) else levels
    found = ["{}-{}".format(*parse_level(level)) for level in given or [""]]
    if len(set(found)) < len(found):
        raise InputError(f"the levels {','.join(found)} repeat one")
    return found


def buttons(actions: str) -> list[int]:
    """Returns the controller's byte for each action of a named set."""
    if actions not in ACTIONS:
        raise unknown("action set", actions, ACTIONS)
    require_extra()
    import gym_super_mario_bros.actions as lists

    return [sum(map(BUTTONS.__getitem__, held)) for held in getattr(lists, ACTIONS[actions])]


def emulator(level: str) -> Any:
    """Returns the package's environment, whose episode ends at the first death or the flag."""
    target = parse_level(level)
    require_extra()
    from gym_super_mario_bros import SuperMarioBrosEnv

    return SuperMarioBrosEnv(target=target)
