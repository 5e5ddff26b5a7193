"""One Gymnasium environment, as the bridge steps it and plays it again."""

import dataclasses
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from jaxrl.errors import InputError

__all__: list[str] = []

EVALUATION_STEPS = 10_000  # where an environment has no time limit of its own


@dataclasses.dataclass
class Episode:
    """All that is needed to play an episode again, and how it stands."""

    seed: int
    actions: list[Any] = dataclasses.field(default_factory=list)
    info: list[float] = dataclasses.field(default_factory=list)  # the declared keys' last values


class Player:
    """One environment and its episode so far. It copies what it returns: buffers are reused."""

    def __init__(self, env: gymnasium.Env, keys: tuple[str, ...]):
        if not isinstance(env.observation_space, spaces.Box | spaces.Discrete):
            env = gymnasium.wrappers.FlattenObservation(env)
        self.env, self.keys, self.episode = env, keys, Episode(0)
        self._first_action = int(getattr(env.action_space, "start", 0))
        self._first_obs = int(getattr(env.observation_space, "start", 0))
        self._ending: Any = None

    def check(self) -> jax.ShapeDtypeStruct:
        """Returns the shape of an observation, once a reset and a step have worked."""
        actions, observations = self.env.action_space, self.env.observation_space
        if not isinstance(actions, spaces.Box | spaces.Discrete):
            raise InputError(f"actions must be Discrete or a Box, not {actions}")
        if observations.shape is None:
            raise InputError(f"observations must have a fixed size, and {observations} has none")
        actions.seed(0)
        try:
            found = [self.reset(0), self.step(actions.sample() - self._first_action, None)[0]]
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
        kind = jax.dtypes.canonicalize_dtype(observations.dtype)
        return jax.ShapeDtypeStruct(observations.shape, kind)

    def reset(self, seed: int) -> np.ndarray:
        obs, _ = self.env.reset(seed=seed)
        self.episode, self._ending = Episode(seed), None
        return self._copy(obs)

    def step(self, action: Any, next_seed: int | None) -> Any:
        """Returns `obs, reward, terminated, truncated, final_obs, info`. With no seed it waits."""
        if self._ending:
            return self._ending
        space = self.env.action_space
        action = np.array(action, space.dtype).reshape(space.shape)
        self.episode.actions.append(action.tolist())
        discrete = isinstance(space, spaces.Discrete)
        obs, reward, terminated, truncated, info = self.env.step(
            int(action) + self._first_action if discrete else action
        )
        if missing := [key for key in self.keys if key not in info]:
            raise InputError(f"a step's info lacks {missing[0]!r}; it has {list(info)}")
        obs = final = self._copy(obs)
        values = self.episode.info = [float(info[key]) for key in self.keys]
        endless = next_seed is None and not (self.env.spec and self.env.spec.max_episode_steps)
        truncated = truncated or (endless and len(self.episode.actions) >= EVALUATION_STEPS)
        flags = bool(terminated), bool(truncated)
        if any(flags) and next_seed is None:
            self._ending = (final, 0.0, *flags, final, values)
        elif any(flags) and next_seed is not None:
            obs = self.reset(next_seed)
        return obs, np.asarray(reward).item(), *flags, final, values

    def replay(self, episode: Episode) -> None:
        self.reset(episode.seed)
        for action in episode.actions:
            self.step(action, episode.seed)

    def _copy(self, obs: Any) -> np.ndarray:
        return np.array(obs - self._first_obs if self._first_obs else obs)
