"""Brax and MuJoCo Playground. Their own wrappers go back to one fixed start; these draw anew."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces
from jax import Array

from jaxrl.envs.adapters.base import Adapter, Limit, Running
from jaxrl.errors import InputError

__all__: list[str] = []


class Brax(Adapter):
    """An environment from `brax.envs.get_environment`. `info` has each metric's sum so far."""

    dear_reset = True  # it runs the physics once

    def __init__(self, env: Any, max_steps_in_episode: int = 1000, action_repeat: int = 1):
        inner = env
        while hasattr(inner, "env"):
            if type(inner).__name__.endswith(("AutoResetWrapper", "EpisodeWrapper", "VmapWrapper")):
                raise InputError(
                    f"{type(self).__name__} does the work of {type(inner).__name__} itself; "
                    "give it env.unwrapped"
                )
            inner = inner.env
        self.env, self._repeat = env, action_repeat
        self.default_params = Limit(max_steps_in_episode)

    def observation_space(self, params: Limit) -> Any:
        def space(obs: Any) -> Any:
            if isinstance(obs, dict):
                return spaces.Dict({name: space(x) for name, x in obs.items()})
            return spaces.Box(-np.inf, np.inf, obs.shape)

        return space(jax.eval_shape(self.reset, jax.random.key(0))[0])

    def action_space(self, params: Limit) -> Any:
        return spaces.Box(-1.0, 1.0, (self.env.action_size,))

    def begin(self, key: Array, params: Limit) -> tuple[Any, Any]:
        state = self.env.reset(key)
        return state.obs, (state, jax.tree.map(jnp.zeros_like, state.metrics))

    def advance(self, key: Array, state: Running, action: Array, params: Limit) -> Any:
        (inner, sums), reward, ended = state.inner, 0.0, False
        for _ in range(self._repeat):
            inner = self.env.step(inner, action)
            sums = {name: x + inner.metrics[name] for name, x in sums.items()}
            reward, ended = reward + inner.reward, (inner.done != 0) | ended
        inner = inner.replace(metrics={name: inner.metrics[name] for name in sums})
        return inner.obs, (inner, sums), reward, ended, sums


class Playground(Brax):
    """An environment from `mujoco_playground.registry.load`, with its own limit and repeat."""

    def __init__(self, env: Any):
        config = env.unwrapped._config
        super().__init__(env, config.episode_length // config.action_repeat, config.action_repeat)


def brax(name: str, **own: Any) -> Brax:
    from brax import envs

    return Brax(envs.get_environment(name, **own))


def brax_names() -> list[str]:
    from brax import envs

    return list(envs._envs)


def playground(name: str, **own: Any) -> Playground:
    from mujoco_playground import registry

    # Its default is Warp, whose arrays are not one for each environment.
    return Playground(registry.load(name, config_overrides={"impl": "jax"} | own))


def playground_names() -> list[str]:
    from mujoco_playground import registry

    return list(registry.ALL_ENVS)
