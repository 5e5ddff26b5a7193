"""What an environment is, and the check that one is so."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import spaces
from jaxrl.contracts import Method
from jaxrl.errors import InputError
from jaxrl.spaces import Space
from jaxrl.types import EnvParams, EnvState, Info, Obs, Tree
from jaxrl.utils import named_leaves

Transition = tuple[Obs, EnvState, Array, Array, Array, Info]  # with reward, terminated, truncated


class Env(Protocol):
    """One environment in the form of gymnax 1.1. The loop maps it over a batch.

    A subclass of gymnax's `Environment` gets `step` from its `step_env`. It may also have these:

    - `step_batch(keys, states, actions, params)`, in place of a `vmap` of `step`, and
      likewise `reset_batch(keys, params)`
    - `team`, the neighbouring columns that are the agents of one world
    - `evaluation_params(params)`, which gives the tasks that training never sees
    - `mask_of(obs)`, the legal actions; `critic_only`, the leaves that no actor sees
    - `episode_metrics`, the keys of `info` to average over episodes; `pooled_metrics`, a dict
      of functions of those means, for a figure that is no mean
    - `nominal()`, which gives it without a domain randomization of its own
    - `with_defaults(agent)`, which gives an agent the settings that suit it
    """

    def reset(self, key: Array, params: EnvParams, /) -> tuple[Obs, EnvState]: ...

    def step(self, key: Array, state: EnvState, action: Array, params: EnvParams, /) -> Transition:
        """Returns `obs, state, reward, terminated, truncated, info`.

        It resets an episode that ends, and leaves its last obs in `info["final_observation"]`.
        """

    def action_space(self, params: EnvParams, /) -> Space: ...

    def observation_space(self, params: EnvParams, /) -> Space: ...


class HostEnv(Env, Protocol):
    """An environment whose state lies outside JAX, and which sets `on_host`."""

    not_finite: str | None  # what it gave that was NaN or infinite, if anything
    idles: bool  # it spends a step on each reset, and says so in `info["idle"]`
    resets_singly: bool  # `reset_if` works

    def run(self, function: Callable[..., Tree], *arguments: object) -> Tree:
        """Returns `function(*arguments)`, and raises an error of the host's as itself."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *error: object) -> None:
        """Closes its environments."""

    def evaluated(self) -> Any:
        """Returns what replays each episode of the last evaluation."""

    def reset_if(self, flag: Array, key: Array, state: EnvState) -> tuple[Obs, EnvState]: ...

    def history(self) -> Any:
        """Returns, for JSON, what `restore` needs to bring the environments back to this point."""

    def restore(self, history: Any, obs: Obs) -> None: ...


def require(env: object) -> None:
    """Refuses what is not like a gymnax environment."""
    lacks = [x for x in ("reset", "step", "action_space") if not callable(getattr(env, x, None))]
    if lacks or isinstance(env, type):
        cause = f"has no method {lacks[0]}" if lacks else "is a class, and not an instance"
        raise InputError(
            f"{(env if isinstance(env, type) else type(env)).__name__} is no environment in "
            f"gymnax's form: it {cause}. Give envs.make a name, or use an adapter: Brax, "
            "FiveValues, JaxMARL, Jumanji, Navix, Playground or XMiniGrid, from "
            "jaxrl.envs.adapters; or for Gymnasium's Host or VectorHost, from jaxrl.envs.host"
        )


def check(env: Env, params: EnvParams, keys: Array) -> None:
    """Traces a reset and a step for each key, and refuses results that the loop cannot take."""
    require(env)
    _, states = jax.eval_shape(jax.vmap(partial(_check_reset, env, params)), keys)
    if not hasattr(type(env), "step_batch"):
        jax.eval_shape(jax.vmap(partial(_check_step, env, params)), keys, states)


def _check_reset(env: Env, params: EnvParams, key: Array) -> tuple[Obs, EnvState]:
    reset = Method(env, "reset")
    obs, state = reset.unpack(reset(key, params), "obs", "state")
    leaves = jax.tree.leaves(obs)
    if not leaves or not all(hasattr(x, "shape") or isinstance(x, int | float) for x in leaves):
        kind = type(obs).__name__
        raise reset.error(f"must give an array or a tree of arrays as its obs, not a {kind}")
    return obs, state


def _check_step(env: Env, params: EnvParams, key: Array, state: EnvState) -> None:
    step, space = Method(env, "step"), env.action_space(params)
    zeros = jax.tree.map(
        lambda x: jnp.zeros(() if spaces.is_discrete(x) else x.shape, int), spaces.tree(space)
    )
    action = spaces.clip_action(space, zeros)
    try:
        result = step(key, state, action, params)
    except InputError:
        raise
    except (TypeError, ValueError):
        if hasattr(env, "step_env"):  # gymnax's own `step` is what fails, but the cause is here
            inner, fresh = Method(env, "step_env"), Method(env, "reset_env")(key, params)
            names = "obs", "state", "reward", "terminated", "info"
            moved = inner.unpack(inner(key, state, action, params), *names)[:2]
            inner.require_alike("(obs, state)", moved, fresh, "reset's", strict=True)
        raise
    numbers = "reward", "terminated", "truncated"
    obs, new, *values, info = step.unpack(result, "obs", "state", *numbers, "info")
    step.require_alike("state", new, state, "reset's")
    for name, x in zip(numbers, values, strict=True):
        if jnp.size(x) != 1:
            raise step.error(f"must give one number as its {name}, not {jnp.shape(x)}")
    if "final_observation" not in info:
        raise step.error('must put the obs before any reset in info["final_observation"]')
    if named_leaves(info["final_observation"]).keys() != named_leaves(obs).keys():
        raise step.error('must give an info["final_observation"] that is like its obs')
