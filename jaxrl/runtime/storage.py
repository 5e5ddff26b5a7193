"""An agent's checkpoint: its state, where any host environments stand, and how it is played."""

import json
import os
from collections.abc import Iterable

import jax
import numpy as np

from jaxrl import rollout, settings
from jaxrl.core import critic_only
from jaxrl.core.loop import Algorithm
from jaxrl.core.state import State
from jaxrl.errors import InputError
from jaxrl.runtime import arrays, checkpoint, fitting, upgrade
from jaxrl.runtime.arrays import Arrays
from jaxrl.utils import wrap_keys


def save(agent: Algorithm, path: str | os.PathLike, state: State, note: dict) -> None:
    fitting.require_buffer(state)
    history = {"history": agent.env.history()} if rollout.on_host(agent.env) else {}
    checkpoint.save(path, state, note | history, playing(agent))


def load(agent: Algorithm, path: str | os.PathLike) -> tuple[State, dict]:
    """Returns the saved state, and its note."""
    about, found = checkpoint.read(path)
    state, like = restore(agent, path, about["format"], found, upgrade.shapes(agent))
    state = wrap_keys(jax.device_put(state), like)
    own, stored = playing(agent), upgrade.playing(about.get("playing"), state)
    if changed := [name for name in own if stored.get(name, own[name]) != own[name]]:
        name = changed[0]
        raise InputError(
            f"{path} was trained with {name}={stored[name]}, and this agent has {own[name]}, "
            "so it would play wrongly; give the agent the same setting"
        )
    if rollout.on_host(agent.env):
        agent.env.restore(about["note"]["history"], jax.device_get(state.envs.obs))
    return state, about["note"]


def restore(
    agent: Algorithm, path: str | os.PathLike, version: int, stored: Arrays, likes: Iterable[State]
) -> tuple[State, State]:
    """Returns stored arrays as a state in NumPy, and the first of `likes`, which they fit."""
    misfits = []
    for like in likes:
        wanted = jax.eval_shape(arrays.of, like)
        found = upgrade.arrays(version, stored, wanted, agent)
        misfits.append(arrays.misfit(found, wanted))
        if not misfits[-1]:
            break
    else:
        raise InputError(
            f"{path} was saved by another agent: {misfits[0]}. To load it, make one with the same "
            "stages, network and num_envs"
        )

    def leaf(where: jax.tree_util.KeyPath, x: jax.ShapeDtypeStruct) -> np.ndarray:
        name = arrays.name(where)
        return np.asarray(found[name], wanted[name].dtype) if x.size else np.zeros(x.shape, x.dtype)

    return jax.tree.map_with_path(leaf, like), like


def playing(agent: Algorithm) -> dict[str, object]:
    """Returns the settings that change what weights do, but not their shapes."""
    held = settings.read(agent.network, "network.").items()
    own: dict[str, object] = {
        k: x for k, x in held if k.endswith((".activation", ".stride", ".layout"))
    }
    own |= {
        "normalize_obs": agent.normalize_obs,
        "env.critic_only": critic_only.declared(agent.env),
    }
    return json.loads(json.dumps(own))
