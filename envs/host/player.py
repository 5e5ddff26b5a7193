"""One Gymnasium environment, as the bridge steps it and plays it again."""

import dataclasses
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from jaxrl.errors import InputError

__all__: list[str] = []

RESEED_STEPS = 5000  # between two seeds, where seeding is dear


@dataclasses.dataclass
class Episode:
    """All that is needed to play an episode again, and how it stands. Actions count from 0."""

    seed: int
    actions: list[Any] = dataclasses.field(default_factory=list)
    info: list[float] = dataclasses.field(default_factory=list)  # the declared keys' last values


class Player:
    """One environment and its episode so far. It copies what it returns: buffers are reused."""

    def __init__(self, env: gymnasium.Env, keys: tuple[str, ...]):
        if not isinstance(env.observation_space, spaces.Box | spaces.Discrete):
            env = gymnasium.wrappers.FlattenObservation(env)
        self.env, self.keys, self.episode = env, keys, Episode(0)
        self._dtype = jax.dtypes.canonicalize_dtype(env.observation_space.dtype or float)
        self._first_action = int(getattr(env.action_space, "start", 0))
        # A seed makes ALE load its ROM again, so there an `Episode` spans several.
        self._reseed_steps = RESEED_STEPS if hasattr(env.unwrapped, "ale") else 0
        self._ending: Any = None
        self.obs: np.ndarray | None = None  # the last that was given

    def check(self) -> jax.ShapeDtypeStruct:
        """Returns the shape of an observation, once a reset and a step have worked."""
        actions, observations = self.env.action_space, self.env.observation_space
        if not isinstance(actions, spaces.Box | spaces.Discrete):
            raise InputError(f"actions must be Discrete or a Box, not {actions}")
        if observations.shape is None:
            raise InputError(f"observations must have a fixed size, and {observations} has none")
        actions.seed(0)
        try:
            found = [self.reset(0), self.step(actions.sample(), None)[0]]
        except ValueError as error:  # a wrapper may be the first to unpack
            if "values to unpack" not in str(error):
                raise
            raise InputError(
                f"{self.env.unwrapped} seems written for the old Gym ({error}). Gymnasium's reset "
                "returns (obs, info), and its step five: (obs, reward, terminated, truncated, info)"
            ) from error
        for obs in found:
            if obs.shape != observations.shape:
                raise InputError(f"an observation has shape {obs.shape}, not {observations}'s")
        return jax.ShapeDtypeStruct(observations.shape, self._dtype)

    def reset(self, seed: int) -> np.ndarray:
        obs, _ = self.env.reset(seed=seed)
        self.episode, self._ending = Episode(seed), None
        return self._copy(obs)

    def step(self, action: Any, next_seed: int | None) -> Any:
        """Returns `obs, reward, terminated, truncated, final_obs, info`. With no seed it waits."""
        if self._ending:
            return self._ending
        obs, reward, terminated, truncated, info = self.env.step(self._take(action))
        if missing := [key for key in self.keys if key not in info]:
            raise InputError(f"a step's info lacks {missing[0]!r}; it has {list(info)}")
        obs = final = self._copy(obs)
        values = self.episode.info = [float(info[key]) for key in self.keys]
        flags = bool(terminated), bool(truncated)
        if any(flags) and next_seed is None:
            self._ending = (final, 0.0, *flags, final, values)
        elif any(flags) and next_seed is not None:
            seeds = len(self.episode.actions) >= self._reseed_steps
            obs = self.reset(next_seed) if seeds else self._copy(self.env.reset()[0])
        return obs, np.asarray(reward).item(), *flags, final, values

    def replay(self, episode: Episode) -> None:
        self.reset(episode.seed)
        for action in episode.actions:
            self.step(np.add(action, self._first_action), episode.seed)

    def _take(self, action: Any) -> Any:
        """Notes an action, and returns it as a member of the environment's space."""
        space: Any = self.env.action_space
        if isinstance(space, spaces.Discrete):
            self.episode.actions.append(index := int(action) - self._first_action)
            if self._first_action and not 0 <= index < int(space.n):
                raise InputError(f"the action {action} is not in {space}")
            return int(action)
        action = np.reshape(action, space.shape)
        if np.issubdtype(space.dtype, np.integer):
            action = np.rint(action)
        else:  # float32 may have rounded a bound outwards
            at_low, at_high = (action == x.astype(np.float32) for x in (space.low, space.high))
            action = np.where(at_low, space.low, np.where(at_high, space.high, action))
        self.episode.actions.append((action := action.astype(space.dtype)).tolist())
        return action

    def _copy(self, obs: Any) -> np.ndarray:
        given = np.asarray(obs)
        with np.errstate(invalid="ignore"):
            self.obs = given.astype(self._dtype)
        if self._dtype.kind in "iub" and given.dtype != self._dtype and (self.obs != given).any():
            raise InputError(
                f"an observation holds {given[self.obs != given].flat[0]}, which {self._dtype} "
                f"cannot; declare {self.env.observation_space} with a float dtype"
            )
        return self.obs
