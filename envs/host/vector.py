"""Host environments that are a batch already: Gymnasium's `VectorEnv`."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from jaxrl.agent import Agent
from jaxrl.core.masks import MASK
from jaxrl.envs.host import forms
from jaxrl.envs.host.bridge import Host
from jaxrl.envs.host.player import SUCCESS
from jaxrl.errors import InputError
from jaxrl.spaces import MultiDiscrete
from jaxrl.types import EnvState, Info, Obs


class VectorHost(Host):
    """A `VectorEnv` from `factory(num_envs)`, under any of its reset modes, as a `Host`.

    Observations stay trees, and an `info["action_mask"]` joins them. Under `NEXT_STEP` the step
    that an environment spends on its reset is not `valid`. Episodes are not stored, so after a
    `load` or a `close`, `fit` begins new ones.

    `factory` may be a `VectorEnv` itself. That fixes `num_envs`, and an evaluation borrows it.
    """

    def __init__(self, factory: Callable[[int], VectorEnv] | VectorEnv, info: Sequence[str] = ()):
        given = factory if isinstance(factory, VectorEnv) else None
        self._factory: Any = factory
        self.fixed_size = given and given.num_envs
        trial = given or self._open(1, 0)
        try:
            observations, actions = trial.single_observation_space, trial.single_action_space
            forms.check_actions(actions)
            self._mode = self._mode_of(trial)
            obs, first = self._restart(trial, 0)
            like = forms.shapes(observations)
            forms.check_shapes(forms.copied(obs, like), like, (trial.num_envs,))
            # Most report a success only once they have stepped.
            later = trial.step(forms.any_action(actions, obs, first, trial.num_envs))[4]
        finally:
            if given is None:
                trial.close()
        self._masked = MASK in first and MASK not in getattr(observations, "spaces", ())
        if self._masked:
            observations = forms.space_with_mask(observations, np.shape(first[MASK][0]))
        # Any other may ignore a reset's mask, and reset all of its environments.
        own = type(trial) in (SyncVectorEnv, AsyncVectorEnv)
        self.resets_singly = own or self._mode is AutoresetMode.DISABLED
        self.idles = self._mode is AutoresetMode.NEXT_STEP
        training = _Batch(self)
        seen = {*first, *later, *later.get("final_info", ())}
        keys = list(dict.fromkeys([*info, *(x for x in SUCCESS if x in seen)]))
        self._begin((training, training if given else _Batch(self)), observations, actions, keys)
        if isinstance(observations, spaces.MultiDiscrete):  # ours, so that it is embedded
            self._observations = MultiDiscrete(observations.nvec, observations.start)

    def with_defaults(self, agent: Agent) -> Agent:
        """Returns the agent that `make_agent` gives for it."""
        return agent.replace(num_envs=self.fixed_size or agent.num_envs)

    def has_lost(self, state: EnvState) -> bool:
        """Returns whether the environments cannot go on from a state, as after a `load`."""
        batch = self._fleets[0]
        return batch.env is None or bool((np.asarray(state) != batch.clock).any())

    def evaluated(self) -> NoReturn:
        raise InputError("a VectorHost keeps no episodes; Agent.play gives their numbers")

    def _open(self, size: int, seed: int) -> VectorEnv:
        env = self._factory if self.fixed_size else self._factory(size)
        if not isinstance(env, VectorEnv) or env.num_envs != size:
            raise InputError(f"the factory must give a VectorEnv of {size} environments, not {env}")
        return env

    def _mode_of(self, env: VectorEnv) -> AutoresetMode:
        # An attribute is the better guide, as some classes share one `metadata`.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))

    def _restart(self, env: VectorEnv, seed: int) -> tuple[Obs, Info]:
        return env.reset(seed=seed)

    def _stepper(self, env: VectorEnv) -> Callable[[np.ndarray], tuple]:
        return env.step

    def _reset_some(self, env: VectorEnv, done: np.ndarray) -> tuple[Obs, Info]:
        """Returns the observations and the info of those that are `done`, once they are reset."""
        obs, info = env.reset(options={"reset_mask": done})
        return forms.rows(obs, done), {MASK: forms.rows(info[MASK], done)} if self._masked else {}

    def _check_size(self, size: int) -> None:
        super()._check_size(size)
        if self.fixed_size and size not in (1, self.fixed_size):  # 1 is `vmap`'s trace
            raise InputError(
                f"the VectorEnv has {self.fixed_size} environments, not {size}; for any number, "
                "give VectorHost a function of num_envs"
            )


class _Batch:
    """What a `Fleet` is to a `Host`. No JAX runs here."""

    def __init__(self, host: VectorHost):
        self._host, self.clock, self.size = host, 0, 0
        self.env: Any = None
        self._step: Any = None

    def reset(self, seeds: np.ndarray) -> Obs:
        self.close()
        seed = int(seeds[0]) >> 2  # room for one more for each environment, in 31 bits
        self.env, self.size = self._host._open(len(seeds), seed), len(seeds)
        self._idle, self._step = np.zeros(self.size, bool), self._host._stepper(self.env)
        return self._observe(*self._host._restart(self.env, seed))

    def reset_some(self, seeds: np.ndarray, chosen: np.ndarray) -> Obs:
        return self._observe(*self._host._reset_some(self.env, chosen.copy()))

    def step(self, seeds: np.ndarray, actions: np.ndarray) -> tuple:
        host, taken = self._host, forms.member(self._host._actions, actions, (self.size,))
        obs, reward, terminated, truncated, info = self._step(taken)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        obs = final = self._observe(obs, info)
        numbers, done = self._numbers(info), terminated | truncated
        if done.any() and host._mode is AutoresetMode.SAME_STEP:
            last = info.get("final_info", info)
            ended = forms.stacked(list(info["final_obs"][done]))
            masks = {MASK: forms.rows(last[MASK], done)} if host._masked else {}
            final = forms.replaced(obs, done, self._observe(ended, masks))
            numbers[done] = self._numbers(last)[done]
        elif done.any() and host._mode is AutoresetMode.DISABLED:
            obs = forms.replaced(final, done, self._observe(*host._reset_some(self.env, done)))
        if np.isnan(numbers[done]).any():
            missing = host.info[np.isnan(numbers[done]).any(0).argmax()]
            raise InputError(f"an episode's last info lacks {missing!r}; it has {list(info)}")
        if host.idles:
            numbers, self._idle = np.column_stack([numbers, self._idle]), done
        return obs, np.array(reward), terminated, truncated, final, numbers

    def history(self) -> dict[str, Any]:
        return {"clock": self.clock}

    def restore(self, history: dict[str, Any], observations: Obs) -> None:
        self.close()

    def close(self) -> None:
        """One that was given stays open, as it is its owner's."""
        env, self.env, self._step, self.size = self.env, None, None, 0
        if env is not None and not self._host.fixed_size:
            env.close()

    def _observe(self, obs: Obs, info: Info) -> Obs:
        if self._host._masked:
            obs = forms.with_mask(obs, np.stack(info[MASK]))
        return forms.copied(obs, self._host._obs)

    def _numbers(self, info: Info) -> np.ndarray:
        numbers = np.full((self.size, len(self._host.info)), np.nan, np.float32)
        for i, key in enumerate(self._host.info):
            if key in info:
                numbers[:, i] = np.where(info.get(f"_{key}", True), info[key], np.nan)
        return numbers
