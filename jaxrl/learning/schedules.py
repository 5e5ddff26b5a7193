"""Settings that change as training goes."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict
from jax import Array
from jax.tree_util import Partial

import jaxrl
from jaxrl.errors import InputError
from jaxrl.runtime import parts
from jaxrl.state import State

__all__: list[str] = []

# Values at equal distances over the horizon, which are leaves; or a function of the steps made.
Schedule = tuple[float, ...] | Partial


def assign(agent: "jaxrl.Agent", given: Mapping[str, Any]) -> Any:
    """Returns the agent with new settings. For a float, a function or "1:0" is a schedule.

    A scheduled field holds its first value. A number ends the schedule that it had.
    """
    kept = {name: x for name, x in agent.schedules.items() if name not in given}
    new = {
        name: _parse(name, x)
        for name, x in given.items()
        if (callable(x) or (isinstance(x, str) and ":" in x)) and parts.is_float(agent, name)
    }
    agent = parts.write(agent, {name: x for name, x in given.items() if name not in new})
    for name, schedule in new.items():
        if not parts.is_free(agent, name):
            raise InputError(f"{name} is compiled into the program, so it cannot have a schedule")
        for value in [_first(name, schedule)] if callable(schedule) else reversed(schedule):
            agent = parts.write(agent, {name: value})  # which checks it
    return agent.replace(schedules=FrozenDict(kept | new))


def values(agent: "jaxrl.Agent", state: State) -> dict[str, Array]:
    """Returns each scheduled setting's value for the state's next update."""

    def value(schedule: Schedule) -> Array:
        if callable(schedule):
            return schedule(state.updates * float(agent.num_envs * agent.num_steps))
        return jnp.interp(state.progress, np.linspace(0, 1, len(schedule)), jnp.array(schedule))

    return {name: jnp.asarray(value(x), jnp.float32) for name, x in agent.schedules.items()}


def at(agent: "jaxrl.Agent", state: State) -> "jaxrl.Agent":
    """Returns the agent with those values."""
    return parts.write(agent, values(agent, state)) if agent.schedules else agent


def described(agent: "jaxrl.Agent") -> dict[str, Any]:
    """Returns each schedule in the form that `Agent.set` takes."""
    own = agent.schedules.items()
    return {name: x if callable(x) else ":".join(map(str, x)) for name, x in own}


def _parse(name: str, given: Any) -> Schedule:
    if callable(given):
        return given if isinstance(given, Partial) else Partial(given)
    try:
        return tuple(map(float, given.split(":")))
    except ValueError:
        raise InputError(f"{name}: a schedule is START:END, as 0.05:0, not {given!r}") from None


def _first(name: str, function: Partial) -> float:
    try:
        jax.eval_shape(lambda steps: function(steps), 0.0)
        with jax.ensure_compile_time_eval():
            return float(function(jnp.float32(0)))
    except TypeError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"the schedule of {name} must give one number for a traced count of steps ({cause})"
        ) from error
