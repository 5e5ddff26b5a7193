"""An agent's settings, which lie in itself, its environment's parameters and its stages."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

import jaxrl
from jaxrl.errors import InputError, unknown
from jaxrl.runtime import derived, settings
from jaxrl.stages.protocol import Stage

__all__: list[str] = []


def of(agent: "jaxrl.Agent") -> dict[str, Any]:
    """Returns what holds settings, by the prefix of their names."""
    parts = {"": agent, "env.": agent.env_params}
    for stage in agent.stages:
        if not isinstance(stage, Stage):
            raise InputError(f"a stage must be an instance of a jaxrl.Stage, not {stage!r}")
        if f"{stage.name}." in parts or stage.name in ("policy", "network"):
            raise InputError(
                f"the stage's name {stage.name!r} is taken; to use a stage twice, subclass it"
            )
        parts[f"{stage.name}."] = stage
    return parts


def read(agent: "jaxrl.Agent") -> dict[str, Any]:
    found = {k: x for at, part in of(agent).items() for k, x in settings.read(part, at).items()}
    return found | derived.read(agent.env_params)


def names(agent: "jaxrl.Agent") -> list[str]:
    return [name for at, part in of(agent).items() for name in settings.names(part, at)]


def require(agent: "jaxrl.Agent", wanted: Mapping[str, Any]) -> None:
    """Refuses a name that is no setting."""
    known = names(agent)
    for name in wanted:
        if name not in known:
            raise unknown("setting", name, known)


def write(agent: "jaxrl.Agent", values: dict[str, Any]) -> Any:
    """Returns the agent with those of `values` that it has, converted and checked."""
    agent, env_params, *stages = (
        derived.write(agent.env, part, values) if at == "env." else settings.write(part, values, at)
        for at, part in of(agent).items()
    )
    return agent.replace(env_params=env_params, stages=tuple(stages))


def is_float(agent: "jaxrl.Agent", name: str) -> bool:
    return any(name in settings.floats(part, at) for at, part in of(agent).items())


def is_free(agent: "jaxrl.Agent", name: str) -> bool:
    """Returns whether a setting is a float that can change without compiling again."""
    mark = np.zeros(())
    leaves = jax.tree.leaves(write(agent, {name: mark})) if is_float(agent, name) else ()
    return any(x is mark for x in leaves)
