"""Mario as a Gymnasium environment, and that behind the host bridge."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl.envs.host import Host
from jaxrl.envs.mario import console, observations
from jaxrl.errors import InputError
from jaxrl.types import Info

STACK = 4  # steps' pictures in an observation
MILESTONE, LAST_MILESTONE = 150, 3000  # of the sparse reward, in pixels

Observation = Literal["tiles", "pixels"]
Reward = Literal["dense", "sparse", "flag", "none"]


class Status(NamedTuple):
    """What the rewards depend on, after a frame."""

    x: int
    best_x: int
    clock: int
    score: int
    big: bool
    flag: bool
    dead: bool


def dense(old: Status, new: Status) -> float:
    moved = min(max(new.x - old.x - 0.05, -2), 2)
    ticks, points = max(old.clock - new.clock, 0), new.score - old.score
    ending = 500 * new.flag - 50 * new.dead
    return (moved - 0.1 * ticks + 5 * (new.big - old.big) + 0.025 * points + ending) / 10


def sparse(old: Status, new: Status) -> float:
    before, after = (min(x.best_x, LAST_MILESTONE) // MILESTONE for x in (old, new))
    return (10 * (after - before) + 50 * new.flag - 10 * new.dead) / 10


REWARDS = {
    "dense": dense,
    "sparse": sparse,
    "flag": lambda old, new: 5.0 * new.flag,
    "none": lambda old, new: 0.0,
}


class Game(gymnasium.Env):
    """The game, in NumPy. An action is held for `skip` frames, or until the episode ends.

    `patience` steps with no new best x truncate it. Without `draw` the emulator is faster, but it
    has no picture, and the game's timers and random bytes differ. Of several levels, such as
    "1-1,1-2", a reset's seed chooses one; with no seed they come in turn.
    """

    def __init__(
        self,
        level: str = "1-1",
        observation: Observation = "tiles",
        reward: Reward = "dense",
        actions: str = "simple",
        skip: int = 4,
        patience: int = 100,
        draw: bool = True,
        black_sky: bool = False,
    ):
        if not (1 <= skip <= 60 and patience >= 1):
            raise InputError(f"skip must be 1 to 60 and patience 1 or more, not {skip}, {patience}")
        self._buttons, self._reward = console.buttons(actions), REWARDS[reward]
        self._skip, self._patience, self._pixels = skip, patience, observation == "pixels"
        self._draw, self._black_sky = draw or self._pixels, black_sky
        self.action_space = spaces.Discrete(len(self._buttons))
        self.observation_space = (
            spaces.Box(0, 255, (observations.SIDE, observations.SIDE, STACK), np.uint8)
            if self._pixels
            else spaces.Box(-np.inf, np.inf, (observations.TILES,), np.float32)
        )
        self._levels, self._level_index = console.parse_levels(level), 0
        self._loaded: dict[str, tuple[Any, np.ndarray]] = {}  # emulators, and their first pictures
        self.reset(seed=0)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, Info]:
        self._level_index = self._level_index + 1 if seed is None else seed
        if (level := self._levels[self._level_index % len(self._levels)]) not in self._loaded:
            self._nes = console.emulator(level)
            self._loaded[level] = self._nes, np.dstack([self._picture()] * STACK)
        self._nes, self._pictures = self._loaded[level]
        self._nes.reset()
        self._status, self._idle, self._furthest = self._read(0), 0, 0
        return self._observe()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Info]:
        # These are the parts of the package's `step` that move the game. The rest holds the GIL.
        nes, reward, best_x, ended = self._nes, 0.0, self._status.best_x, False
        for _ in range(self._skip):
            if not self._draw:
                nes.ram[0x774], nes.ram[0x722] = 1, 0
            nes._frame_advance(self._buttons[action])
            old, self._status = self._status, self._read(self._status.best_x)
            reward += self._reward(old, self._status)
            if ended := self._status.flag or self._status.dead:
                break
            nes._did_step(False)  # cuts the scenes in pipes
        self._idle = 0 if self._status.best_x > best_x else self._idle + 1
        if self._pixels:
            self._pictures = np.dstack([self._pictures[..., 1:], self._picture()])
        obs, info = self._observe()
        return obs, reward, ended, not ended and self._idle >= self._patience, info

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1][0].close()

    def _read(self, best_x: int) -> Status:
        nes = self._nes
        x, flag = observations.position(nes.ram), nes._flag_get
        dead = (nes._is_dying or nes._is_dead) and not flag
        return Status(x, max(x, best_x), nes._time, nes._score, nes._status_value > 0, flag, dead)

    def _picture(self) -> np.ndarray:
        grey = self._nes.observation("grayscale")
        return observations.shrink(grey * (grey != grey[0, 0]) if self._black_sky else grey)

    def _observe(self) -> tuple[np.ndarray, Info]:
        obs = self._pictures.copy() if self._pixels else observations.tiles(self._nes.ram)
        x, flag = self._status.x, self._status.flag
        self._furthest = max(self._furthest, x)  # at the ends of steps, as a replay shows it
        return obs, {"x_pos": x, "best_x": self._furthest, "flag": flag}


class Mario(Host):
    """Many of `Game`. Tiles train with drawing off; evaluation draws, so it replays exactly."""

    episode_metrics = ()  # its study has a stage for them

    def __init__(
        self,
        level: str = "1-1",
        observation: Observation = "tiles",
        reward: Reward = "dense",
        actions: str = "simple",
        skip: int = 4,
        patience: Annotated[int, "steps with no new best x that end an episode"] = 100,
        threads: int | None = None,
        black_sky: Annotated[bool, "of pixels: in grey, Mario is the sky's shade"] = False,
    ):
        self.level, self.actions, self.skip = level, actions, skip
        self._rules = observation, reward, actions, skip, patience
        self._wanted_threads, self._black_sky = threads, black_sky
        game = partial(Game, level, *self._rules, black_sky=black_sky)
        super().__init__(partial(game, draw=False), ("x_pos", "best_x", "flag"), threads, game)

    def each_level(self) -> Iterator["Mario"]:
        """Yields the same game on each of its levels alone."""
        if len(levels := console.parse_levels(self.level)) == 1:
            yield self
            return
        for level in levels:
            with Mario(level, *self._rules, self._wanted_threads, self._black_sky) as alone:
                yield alone
