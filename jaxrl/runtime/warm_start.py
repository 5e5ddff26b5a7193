"""What a new state takes from a trained one: weights, normalization and the stages' memory.

The trained state comes as its arrays by name, so the code that made it is not needed.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.loop import Algorithm
from jaxrl.core.stage import Stage
from jaxrl.core.state import State
from jaxrl.errors import InputError
from jaxrl.runtime import arrays
from jaxrl.runtime.arrays import Arrays
from jaxrl.types import Memory, Params, Tree
from jaxrl.utils import is_key, wrap_keys


def offered(agent: Algorithm, trained: State | Arrays) -> Arrays:
    """Returns those arrays of a trained state that the agent may take."""
    found = arrays.of(trained) if isinstance(trained, State) else trained
    count, updates = found["obs_moments.count"], found["updates"]
    known = not any(isinstance(x, jax.core.Tracer) for x in (count, updates))
    if known and jax.device_get(updates) and bool(jax.device_get(count)) != agent.normalize_obs:
        raise InputError(
            f"the trained agent had normalize_obs={not agent.normalize_obs}, so this one would "
            "play its weights wrongly; give it the same setting"
        )
    lasting = (x for x in agent.stages if x.lasting_memory and x is not agent.sampler)
    names = "updates", "params", "obs_moments", "action_range", "rounds_to_zero", "value_scale"
    return _under(found, *names, *(f"memory.{stage.name}" for stage in lasting))


def of_agent(start: Arrays, state: State) -> State:
    """Returns a fresh state with the trained policy, and all that decides how it plays."""
    return state.replace(
        params={"policy": _take(start, "params.policy", state.params["policy"])},
        obs_moments=_take(start, "obs_moments", state.obs_moments),
        action_range=_take(start, "action_range", state.action_range),
        rounds_to_zero=_take(start, "rounds_to_zero", state.rounds_to_zero),
        value_scale=_take(start, "value_scale", state.value_scale),
    )


def of_stage(start: Arrays, stage: Stage, params: Params, memory: Memory) -> tuple[Params, Memory]:
    """Returns the trained stage's weights if it had any, and its memory if that still fits."""
    if _under(start, name := f"params.{stage.name}"):
        params = _take(start, name, params)
    if not arrays.misfit(_under(start, name := f"memory.{stage.name}"), arrays.of({name: memory})):
        memory = _take(start, name, memory)
    return params, memory


def _take(start: Arrays, name: str, fresh: Tree) -> Tree:
    if cause := arrays.misfit(_under(start, name), arrays.of({name: fresh})):
        raise InputError(f"this agent cannot start from the trained one: {cause}")

    def leaf(where: jax.tree_util.KeyPath, x: Array) -> Array:
        if (found := start.get(arrays.name(where))) is None:  # it is empty
            return x
        return wrap_keys(jnp.asarray(found), x) if is_key(x) else jnp.asarray(found, x.dtype)

    return jax.tree.map_with_path(leaf, {name: fresh})[name]


def _under(start: Arrays, *names: str) -> Arrays:
    return {k: x for k, x in start.items() if f"{k}.".startswith(tuple(f"{n}." for n in names))}
