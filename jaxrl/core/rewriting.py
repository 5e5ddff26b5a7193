"""Lets a stage write weights after an update, and start their optimisers' moments again."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.definition import Optimizer
from jaxrl.core.stage import Context, Stage, prefixed
from jaxrl.core.state import State
from jaxrl.rollout import Batch
from jaxrl.types import Metrics, Params, Tree
from jaxrl.utils import map_named, named_leaves, typed_as


def apply(
    stage: Stage, ctx: Context, state: State, batch: Batch, optimizer: Optimizer
) -> tuple[State, Metrics]:
    """Returns the state after the stage's `rewrite`, and that hook's metrics."""
    new, restart, metrics = stage.rewrite(ctx, dict(state.params), batch)
    weights = state.params | {name: typed_as(state.params[name], x) for name, x in new.items()}
    opt_states = dict(state.opt_states)
    for name, marked in flags(restart, weights).items():
        fresh = optimizer(jnp.zeros(())).init(weights[name])
        opt_states[name] = _restarted(named_leaves(marked), fresh, opt_states[name])
    return state.replace(params=weights, opt_states=opt_states), prefixed(stage, metrics)


def flags(restart: dict[str, Tree], weights: dict[str, Params]) -> dict[str, Tree]:
    """Returns `restart` with a flag for each single weight."""
    own = {name: weights[name] for name in restart}
    whole = jax.tree.broadcast(restart, own)
    return jax.tree.map(lambda flag, x: jnp.broadcast_to(flag, jnp.shape(x)), whole, own)


def _restarted(marked: dict[str, Array], fresh: Tree, old: Tree) -> Tree:
    """An array is a weight's own if its name ends as that one's does, and it has that shape.

    The others, such as a count of steps, start again only together with all weights.
    """
    new, everything = named_leaves(fresh), jnp.array([x.all() for x in marked.values()]).all()

    def leaf(name: str, x: Array) -> Array:
        ends = (k for k, flag in marked.items() if flag.shape == x.shape and is_end(k, name))
        own = max(ends, key=len, default=None)
        return jnp.where(everything if own is None else marked[own], new[name], x).astype(x.dtype)

    def is_end(weight: str, name: str) -> bool:
        return not weight or name.endswith(f"/{weight}")

    return map_named(leaf, old)
