"""An agent's checkpoint: its state, where any host environments stand, and how it is played."""

import inspect
import json
import os
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl import loop, rollout, spaces
from jaxrl.errors import InputError
from jaxrl.learning import stores
from jaxrl.networks.encoders import channels_last
from jaxrl.runtime import checkpoint, settings
from jaxrl.state import State

__all__: list[str] = []


def save(agent: "jaxrl.Agent", path: str | os.PathLike, state: State, note: dict) -> None:
    stores.require_alive(agent, state)
    history = {"history": agent.env.history()} if rollout.on_host(agent.env) else {}
    checkpoint.save(path, state, note | history, playing(agent))


def load(agent: "jaxrl.Agent", path: str | os.PathLike) -> State:
    state = checkpoint.load(path, shapes(agent))
    about = checkpoint.about(path)
    stored, own = about.get("playing") or {}, playing(agent)
    if state.updates:  # format 1 does not say, but its moments show it
        stored["normalize_obs"] = bool(state.obs_moments.count)
    if changed := [name for name in own if stored.get(name, own[name]) != own[name]]:
        name = changed[0]
        raise InputError(
            f"{path} was trained with {name}={stored[name]}, and this agent has {own[name]}, "
            "so it would play wrongly; give the agent the same setting"
        )
    if rollout.on_host(agent.env):
        first = spaces.first_value(agent.env.observation_space(agent.env_params))
        if about["format"] == 1 and first:  # it counted a `Discrete` observation from 0
            state = state.replace(envs=state.envs.replace(obs=state.envs.obs + first))
        agent.env.restore(about["note"]["history"], jax.device_get(state.envs.obs))
    return state


def shapes(agent: "jaxrl.Agent") -> Iterator[State]:
    """Yields those of the states that an agent can play. Format 1 took all channels to be last."""
    yield jax.eval_shape(agent.init, key := jax.random.key(0))
    with channels_last():  # `jit` would give what it has traced before
        older = jax.eval_shape(lambda: inspect.unwrap(loop.init)(agent, key, jnp.array(0)))
    yield older


def playing(agent: "jaxrl.Agent") -> dict[str, Any]:
    """Returns the settings that change what weights do, but not their shapes."""
    own = settings.read(agent.network, "network.")
    own = {k: x for k, x in own.items() if k.endswith((".activation", ".stride", ".layout"))}
    return json.loads(json.dumps(own | {"normalize_obs": agent.normalize_obs}))
