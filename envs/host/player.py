"""One Gymnasium environment, as the bridge steps it and plays it again."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from jaxrl.core.masks import MASK
from jaxrl.envs.host import forms
from jaxrl.errors import InputError
from jaxrl.types import Obs

RESEED_STEPS = 5000  # between two seeds, where seeding is slow
SEARCH_STEPS = 2000  # of a trial episode, for keys that only its last `info` has
SUCCESS = ("success", "is_success")  # passed on unasked


@dataclasses.dataclass
class Episode:
    """All that is needed to play an episode again, and how it stands. Actions count from 0."""

    seed: int
    actions: list[Any] = dataclasses.field(default_factory=list)
    info: list[float] = dataclasses.field(default_factory=list)  # the declared keys' last values


class Player:
    """One environment and its episode so far. It copies what it returns: buffers are reused."""

    def __init__(self, env: gymnasium.Env, keys: tuple[str, ...]):
        self.env, self.keys, self.episode = env, keys, Episode(0)
        self._like, self._actions = forms.shapes(env.observation_space), env.action_space
        self._discrete = isinstance(self._actions, spaces.Discrete)
        self._first_action = int(getattr(self._actions, "start", 0)) if self._discrete else 0
        # A seed makes ALE load its ROM again, so there an `Episode` spans several.
        self._reseed_steps = RESEED_STEPS if hasattr(env.unwrapped, "ale") else 0
        self._ending: tuple | None = None
        self.obs: Obs = None  # the last that was given

    def check(self) -> None:
        """Refuses an environment whose reset or step does not fit its spaces, or lacks a key."""
        with _as_gymnasium(self.env):
            forms.check_shapes(self.reset(0), self._like)
            for _ in range(SEARCH_STEPS):
                action = forms.joined(self._actions, self._actions.sample())
                obs, _, *flags, _, numbers = self.step(action, None)
                forms.check_shapes(obs, self._like)
                if any(flags) or not np.isnan(numbers).any():
                    break

    def reset(self, seed: int) -> Obs:
        obs, _ = self.env.reset(seed=seed)
        self.episode, self._ending = Episode(seed), None
        return self._copy(obs)

    def step(self, action: ArrayLike, next_seed: int | None) -> tuple:
        """Returns `obs, reward, terminated, truncated, final_obs, info`. With no seed it waits."""
        if self._ending:
            return self._ending
        obs, reward, terminated, truncated, info = self.env.step(self._take(action))
        obs = final = self._copy(obs)
        values = self.episode.info = [float(info.get(key, math.nan)) for key in self.keys]
        if terminated or truncated:
            if missing := [key for key in self.keys if key not in info]:
                raise InputError(
                    f"an episode's last info lacks {missing[0]!r}; it has {list(info)}"
                )
            if next_seed is None:
                self._ending = (final, 0.0, bool(terminated), bool(truncated), final, values)
            else:
                seeds = len(self.episode.actions) >= self._reseed_steps
                obs = self.reset(next_seed) if seeds else self._copy(self.env.reset()[0])
        reward = reward if isinstance(reward, float) else np.asarray(reward).item()
        return obs, reward, bool(terminated), bool(truncated), final, values

    def replay(self, episode: Episode) -> None:
        self.reset(episode.seed)
        for action in episode.actions:
            self.again(action, episode.seed)

    def again(self, action: ArrayLike, next_seed: int | None) -> None:
        """Takes an action as an `Episode` holds it."""
        self.step(np.add(action, self._first_action), next_seed)

    def _take(self, action: Any) -> Any:
        """Notes an action, and returns it as a member of the environment's space."""
        space: Any = self._actions
        if self._discrete:
            self.episode.actions.append(index := int(action) - self._first_action)
            if self._first_action and not 0 <= index < int(space.n):
                raise InputError(f"the action {action} is not in {space}")
            return index + self._first_action
        action = forms.member(space, action)
        self.episode.actions.append(forms.joined(space, action).tolist())
        return action

    def _copy(self, obs: Obs) -> Obs:
        self.obs = forms.copied(obs, self._like)
        return self.obs


def prepared(
    env: gymnasium.Env, keys: Sequence[str], trees: bool | None
) -> tuple[Callable[[gymnasium.Env], gymnasium.Env], tuple[str, ...]]:
    """Tries an environment. Returns what wraps its like for the bridge, and the keys to pass on."""
    forms.check_actions(env.action_space)
    env.action_space.seed(0)
    with _as_gymnasium(env):
        _, first = env.reset(seed=0)
        _, _, _, _, info = env.step(env.action_space.sample())
    keys = tuple(dict.fromkeys([*keys, *(x for x in SUCCESS if x in info)]))
    if trees is None:
        trees = isinstance(env.observation_space, spaces.Dict | spaces.Tuple) or MASK in first
    if trees and MASK in first and MASK not in getattr(env.observation_space, "spaces", ()):
        return partial(forms.MaskFromInfo, shape=np.shape(first[MASK])), keys
    if trees or isinstance(env.observation_space, spaces.Box | spaces.Discrete):
        return lambda env: env, keys
    return gymnasium.wrappers.FlattenObservation, keys


@contextmanager
def _as_gymnasium(env: gymnasium.Env) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # a wrapper may be the first to unpack
        if "values to unpack" not in str(error):
            raise
        raise InputError(
            f"{env.unwrapped} seems written for the old Gym ({error}). Gymnasium's reset "
            "returns (obs, info), and its step five: (obs, reward, terminated, truncated, info)"
        ) from error
