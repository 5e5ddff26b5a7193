"""Leaves of an observation that only critics may see, such as a simulator's hidden state.

An environment names them in `critic_only`. A name stands for all leaves below it, too.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.errors import InputError
from jaxrl.utils import leaf_name, named_leaves

__all__: list[str] = []


def declared(env: Any) -> tuple[str, ...]:
    given = getattr(env, "critic_only", ())
    return (given,) if isinstance(given, str) else tuple(given)


def leaves(env: Any, obs: Any) -> list[str]:
    """Returns the full names of those leaves."""
    known, found = list(named_leaves(obs)), []
    for name in declared(env):
        if not (below := [x for x in known if f"{x}/".startswith(f"{name}/")]):
            listed = ", ".join(known) or "one array"
            raise InputError(f"critic_only names {name!r}, and the observations hold {listed}")
        found += below
    if set(found) == set(known):
        raise InputError("critic_only names every leaf, so the actor would see nothing")
    return found


def hide(env: Any, inputs: Any) -> Any:
    """Returns a network's inputs as the actor gets them, with zeros in those leaves."""
    hidden = leaves(env, inputs)
    return jax.tree.map_with_path(
        lambda path, x: jnp.zeros_like(x) if leaf_name(path) in hidden else x, inputs
    )
