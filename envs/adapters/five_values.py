"""Environments in gymnax's older form, whose one `done` stands for both kinds of ending."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs.adapters.base import NO_LIMIT, Adapter, Advanced, Running
from jaxrl.errors import InputError
from jaxrl.types import EnvParams, EnvState, Obs


class FiveValues(Adapter):
    """An environment whose `step` gives `obs, state, reward, done, info`. It keeps its parameters.

    `limit` names the one that is its time limit, if that is not `max_steps_in_episode` or
    `max_timesteps`. Set `dear_reset` if a reset costs much more than a step.
    """

    def __init__(self, env: Any, limit: str | None = None, dear_reset: bool = False):
        self.env, self.expensive_reset, self.default_params = env, dear_reset, env.default_params
        names = [limit] if limit else ["max_steps_in_episode", "max_timesteps"]
        self._limit = next((x for x in names if hasattr(self.default_params, x)), None)
        if limit and not self._limit:
            raise InputError(f"{type(self.default_params).__name__} has no parameter {limit!r}")
        self._has_step_env = _defines(env, "step_env")
        self.action_space = env.action_space
        if hasattr(env, "observation_space"):
            self.observation_space = env.observation_space
        if type(self.default_params).__module__.startswith("craftax.craftax_classic"):
            self.pooled_metrics = {"score": crafter_score}  # its own is that of one episode

    def limit(self, params: EnvParams) -> int | Array:
        return getattr(params, self._limit) if self._limit else NO_LIMIT

    def begin(self, key: Array, params: EnvParams) -> tuple[Obs, EnvState]:
        return (self.env.reset_env if self._has_step_env else self.env.reset)(key, params)

    def advance(self, key: Array, state: Running, action: Array, params: EnvParams) -> Advanced:
        at_limit = jnp.asarray(state.time + 1 >= self.limit(params))
        # Whatever ends an episode under a later limit is a true ending.
        later = params
        if self._limit:
            limit = jnp.where(at_limit, state.time + 2, self.limit(params))
            later = dataclasses.replace(params, **{self._limit: limit})
        step = self.env.step_env if self._has_step_env else self.env.step
        found = step(key, state.inner, action, params if self._has_step_env else later)
        if len(found) != 5:
            raise InputError(f"{type(self.env).__name__} gives {len(found)} values, not five")
        obs, inner, reward, done, info = found
        if self._has_step_env and _defines(self.env, "is_terminal"):
            done &= ~at_limit | self.env.is_terminal(inner, later)
        elif self._has_step_env:
            done &= ~at_limit | step(key, state.inner, action, later)[3]
        elif hasattr(getattr(inner, "timestep", None), "is_termination"):
            done = inner.timestep.is_termination()  # Navix's own wrapper ignores the parameters
        return obs, inner, reward, done, info


def crafter_score(means: Mapping[str, float]) -> float:
    """Returns exp(mean ln(1 + s)) − 1 of the success rates s, in percent (Hafner 2022)."""
    rates = [x for name, x in means.items() if name.startswith("Achievements/")]
    return float(np.expm1(np.log1p(rates).mean()))


def _defines(env: object, method: str) -> bool:
    """A wrapper only forwards it, which would pass the wrapper by; and gymnax's base has a stub."""
    home = getattr(getattr(type(env), method, None), "__module__", None)
    return home not in (None, "gymnax.environments.environment")


def craftax(name: str) -> FiveValues:
    from craftax.craftax_env import make_craftax_env_from_name

    return FiveValues(make_craftax_env_from_name(name, auto_reset=False), dear_reset=True)


def craftax_names() -> list[str]:
    return [f"Craftax{game}-{x}-v1" for game in ("", "-Classic") for x in ("Symbolic", "Pixels")]
