"""Leaves of an observation that only critics may see, such as a simulator's hidden state.

An environment names them in `critic_only`. A name stands for all leaves below it, too.
"""

import jax.numpy as jnp

from jaxrl.errors import InputError
from jaxrl.types import Obs
from jaxrl.utils import map_named, named_leaves


def declared(env: object) -> tuple[str, ...]:
    given = getattr(env, "critic_only", ())
    return (given,) if isinstance(given, str) else tuple(given)


def leaves(env: object, obs: Obs) -> list[str]:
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


def hide(env: object, inputs: Obs) -> Obs:
    """Returns a network's inputs as the actor gets them, with zeros in those leaves."""
    hidden = leaves(env, inputs)
    return map_named(lambda name, x: jnp.zeros_like(x) if name in hidden else x, inputs)
