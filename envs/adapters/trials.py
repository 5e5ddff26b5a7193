"""Trials of several episodes of one task, for meta-learning (RL²: Duan et al. 2016)."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl import environment
from jaxrl.envs.adapters.base import NO_LIMIT, Adapter, Advanced, Running
from jaxrl.envs.lean_gymnax import spaces
from jaxrl.errors import InputError
from jaxrl.rollout import on_host
from jaxrl.spaces import Space, action_size, as_vector, first_value, tree
from jaxrl.types import Action, EnvParams, EnvState, Obs

OWN, LAST = "observation", "last_step"


class Trial(struct.PyTreeNode):
    state: EnvState
    task: Array  # the key that draws it
    episode: Array
    returns: Array  # of the first episode, and of the last


class Trials(Adapter):
    """An environment whose one episode is `episodes` of another's, so that a memory lasts for all.

    If that has `with_task(key, params) -> params`, a task is drawn for each trial. The observation
    gains the leaf `last_step`: the action, the reward, whether it ended an episode, and the share
    of the trial that is over. The metrics are the `first_return` and the `last_return`.
    """

    episode_metrics = ("first_return", "last_return")

    def __init__(self, env: environment.Env, episodes: int):
        environment.require(env)
        if not 1 <= episodes < 2**24:
            raise InputError(f"a trial must have 1 episode or more, not {episodes}")
        if on_host(env) or hasattr(env, "team"):
            raise InputError("Trials takes one agent's JAX environment, and no host's or team's")
        self.env, self.episodes = env, episodes
        self.default_params = getattr(env, "default_params", None)
        self.expensive_reset = getattr(env, "expensive_reset", False)
        self.critic_only = getattr(env, "critic_only", ())
        if mask_of := getattr(env, "mask_of", None):
            self.mask_of = lambda obs: mask_of(obs.get(OWN, obs))

    def action_space(self, params: EnvParams) -> Space:
        return self.env.action_space(params)

    def observation_space(self, params: EnvParams) -> Space:
        own = self.env.observation_space(params)
        last = spaces.Box(-np.inf, np.inf, (action_size(self.action_space(params)) + 3,))
        return spaces.Dict(_beside(tree(own), last))

    def evaluation_params(self, params: EnvParams) -> EnvParams:
        return getattr(self.env, "evaluation_params", lambda params: params)(params)

    def limit(self, params: EnvParams) -> int:
        return NO_LIMIT

    def begin(self, key: Array, params: EnvParams) -> tuple[Obs, Trial]:
        key, task = jax.random.split(key)
        obs, state = self.env.reset(key, self._task(task, params))
        last = jnp.zeros(action_size(self.action_space(params)) + 3, jnp.float32)
        return _beside(obs, last), Trial(state, task, jnp.int32(0), jnp.zeros(2, jnp.float32))

    def advance(self, key: Array, state: Running, action: Action, params: EnvParams) -> Advanced:
        trial, space = state.inner, self.action_space(params)
        own = self._task(trial.task, params)
        obs, inner, reward, *ends, info = self.env.step(key, trial.state, action, own)
        reward, done = jnp.reshape(reward, ()), jnp.logical_or(*ends).reshape(())
        counts = trial.episode == jnp.array([0, self.episodes - 1])
        episode, returns = trial.episode + done, trial.returns + counts * reward
        played = as_vector(space, jax.tree.map(jnp.subtract, action, first_value(space)))
        last = jnp.append(played, jnp.array([reward, done, episode / self.episodes]))
        info = {k: x for k, x in info.items() if k not in ("terminated", "truncated")}
        info |= dict(zip(self.episode_metrics, returns, strict=True))
        trial = Trial(inner, trial.task, episode, returns)
        return _beside(obs, last), trial, reward, episode == self.episodes, info

    def _task(self, key: Array, params: EnvParams) -> EnvParams:
        return self.env.with_task(key, params) if hasattr(self.env, "with_task") else params


def _beside(obs: Obs, last: object) -> dict:
    return {**(obs if isinstance(obs, Mapping) else {OWN: obs}), LAST: last}
