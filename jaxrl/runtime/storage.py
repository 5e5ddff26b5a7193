"""An agent's checkpoint: its state, where any host environments stand, and how it is played."""

import inspect
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl import loop, rollout, spaces
from jaxrl.errors import InputError
from jaxrl.learning import critic_only, stores
from jaxrl.networks.encoders import channels_last
from jaxrl.runtime import arrays, checkpoint, migrations, settings
from jaxrl.runtime.arrays import Arrays
from jaxrl.state import State
from jaxrl.utils import wrap_keys

__all__: list[str] = []


def save(agent: "jaxrl.Agent", path: str | os.PathLike, state: State, note: dict) -> None:
    stores.require_alive(agent, state)
    history = {"history": agent.env.history()} if rollout.on_host(agent.env) else {}
    checkpoint.save(path, state, note | history, playing(agent))


def load(agent: "jaxrl.Agent", path: str | os.PathLike) -> State:
    about, found = checkpoint.read(path)
    state, like = restore(agent, path, about["format"], found, shapes(agent))
    state = wrap_keys(jax.device_put(state), like)
    own, stored = playing(agent), dict(about.get("playing") or {})
    stored.setdefault("env.critic_only", [])  # before format 3, the actor saw every leaf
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


def restore(
    agent: "jaxrl.Agent", path: Any, version: int, stored: Arrays, likes: Iterable[State]
) -> tuple[State, State]:
    """Returns stored arrays as a state in NumPy, and the first of `likes`, which they fit."""
    misfits = []
    for like in likes:
        wanted = jax.eval_shape(arrays.of, like)
        found = migrations.upgrade(version, stored, wanted, agent.gamma)
        misfits.append(arrays.misfit(found, wanted))
        if not misfits[-1]:
            break
    else:
        raise InputError(f"{path} was saved by another agent: {misfits[0]}")

    def leaf(where: Any, x: Any) -> np.ndarray:
        name = arrays.name(where)
        return np.asarray(found[name], wanted[name].dtype) if x.size else np.zeros(x.shape, x.dtype)

    return jax.tree.map_with_path(leaf, like), like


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
    own |= {
        "normalize_obs": agent.normalize_obs,
        "env.critic_only": critic_only.declared(agent.env),
    }
    return json.loads(json.dumps(own))
