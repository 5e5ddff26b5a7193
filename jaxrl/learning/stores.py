"""The memory of a stage that samples, such as a replay buffer, which is too large to be copied.

Whatever would select, copy or reorder a whole state first takes that store out of it.
So an update that is undone leaves its write there, and the next one must write in the same place.
"""

from typing import Any

import jax

import jaxrl
from jaxrl.errors import InputError
from jaxrl.stages.protocol import Stage, overrides
from jaxrl.state import State

__all__: list[str] = []

Store = dict[str, Any]  # the memory under its stage's name; empty if no stage samples


def samplers(agent: "jaxrl.Agent") -> list[Stage]:
    """Returns the stages that have `sample_batch`. `Agent.check` allows one."""
    return [stage for stage in agent.stages if overrides(stage, "sample_batch")]


def split(agent: "jaxrl.Agent", state: State) -> tuple[State, Store]:
    """Returns the state without its store, and the store."""
    store = {s.name: state.memory[s.name] for s in samplers(agent) if s.name in state.memory}
    return join(state, dict.fromkeys(store, ())), store


def join(state: State, store: Store) -> State:
    return state.replace(memory=state.memory | store) if store else state


def require_alive(agent: "jaxrl.Agent", state: State) -> None:
    arrays = (x for x in jax.tree.leaves(split(agent, state)[1]) if isinstance(x, jax.Array))
    if any(x.is_deleted() for x in arrays):
        raise InputError(
            "this state was kept from a callback, and training has since reused its replay buffer; "
            "save it in the callback, or copy it there with jax.tree.map(jnp.copy, state)"
        )
