"""An agent's checkpoint: its state, where any host environments stand, and how it is played."""

import json
import os
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jaxrl
from jaxrl import rollout
from jaxrl.errors import InputError
from jaxrl.runtime import checkpoint, settings
from jaxrl.state import State

__all__: list[str] = []


def save(agent: "jaxrl.Agent", path: str | os.PathLike, state: State, note: dict) -> None:
    history = {"history": agent.env.history()} if rollout.on_host(agent.env) else {}
    checkpoint.save(path, state, note | history, _playing(agent))


def load(agent: "jaxrl.Agent", path: str | os.PathLike) -> State:
    key = jax.random.key(0)
    state = checkpoint.load(path, (jax.eval_shape(x.init, key) for x in variants(agent)))
    about = checkpoint.about(path)
    stored, own = about.get("playing") or {}, _playing(agent)
    if state.updates:  # format 1 does not say, but its moments show it
        stored["normalize_obs"] = bool(state.obs_moments.count)
    if changed := [name for name in own if stored.get(name, own[name]) != own[name]]:
        name = changed[0]
        raise InputError(
            f"{path} was trained with {name}={stored[name]}, and this agent has {own[name]}, "
            "so it would play wrongly; give the agent the same setting"
        )
    if rollout.on_host(agent.env):
        first = rollout.first_value(agent.env.observation_space(agent.env_params))
        if first and about["format"] == 1:  # it counted a `Discrete` observation from 0
            state = state.replace(envs=state.envs.replace(obs=state.envs.obs + first))
        agent.env.restore(about["note"]["history"], jax.device_get(state.envs.obs))
    return state


def variants(agent: "jaxrl.Agent") -> Iterator["jaxrl.Agent"]:
    """Yields the agents whose states this one can play. Format 1 took all channels to be last."""
    yield agent
    names = [k for k, x in agent.settings().items() if k.endswith(".layout") and x == "auto"]
    if names:
        yield agent.set(dict.fromkeys(names, "last"))


def as_trained(agent: "jaxrl.Agent", state: State, action: Array) -> Array:
    """Returns an action that is rounded as in format 1, if the agent was trained there.

    The bridge then truncated the actions of a whole-numbered `Box`, and no axis counted as bounded.
    """
    space, scaled = agent.env.action_space(agent.env_params), state.action_range
    if scaled is None or not (rollout.is_whole(space) and rollout.on_host(agent.env)):
        return action
    return jnp.where(scaled.bounded, action, jnp.trunc(action))


def _playing(agent: "jaxrl.Agent") -> dict[str, Any]:
    """Returns the settings that decide what given weights do, as JSON holds them."""
    own = settings.read(agent.network, "network.") | {"normalize_obs": agent.normalize_obs}
    free = (".dropout", ".dtype", ".layout")  # these change no result, or else a shape
    return json.loads(json.dumps({k: x for k, x in own.items() if not k.endswith(free)}))
