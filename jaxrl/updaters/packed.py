"""Runs any updater on weights that are packed into one array, with the same result.

Clipping and the optimiser then cost an accelerator one launch each, and not one for each array.
"""

from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.minibatches import Epochs, Minibatch
from jaxrl.core.updater import Aux, Problem, TrainState, Updater
from jaxrl.fast import packing
from jaxrl.fast.packing import unpack
from jaxrl.types import Memory, Metrics, Params

# Without this barrier, XLA packs the gradient again for each of its uses.
_packed_once = jax.custom_vjp(lambda x: x)
_packed_once.defvjp(lambda x: (x, None), lambda _, grad: (jax.lax.optimization_barrier(grad),))


def packed(
    updater: Updater, elementwise: bool, problem: Problem, state: TrainState, epochs: Epochs
) -> tuple[TrainState, Metrics]:
    """The weights stay trees unless the optimiser is `elementwise`. Memory and metrics never do."""
    # The more steps a minibatch has, the less a copy of the weights matters.
    rows, groups, _ = epochs.grouped.valid.shape
    pack = partial(packing.pack, limit=max(packing.SMALL, 16 * rows * groups))

    def loss(
        params: dict[str, Params], memory: dict[str, Memory], minibatch: Minibatch
    ) -> tuple[Array, Aux]:
        params = {name: _packed_once(x) for name, x in params.items()}
        value, aux = problem.loss(*unpack((params, memory)), minibatch)
        moved = {name: pack(x) for name, x in aux.memory.items()}
        return value, aux._replace(metrics=cast(Metrics, pack(aux.metrics)), memory=moved)

    def after_step(
        params: dict[str, Params], memory: dict[str, Memory], minibatch: Minibatch
    ) -> dict[str, Memory]:
        # Without the barrier, XLA would repeat the optimiser's step inside a target network's.
        moved = problem.after_step(
            *unpack((jax.lax.optimization_barrier(params), memory)), minibatch
        )
        return {name: pack(x) for name, x in moved.items()}

    state = state._replace(memory={name: pack(x) for name, x in state.memory.items()})
    if elementwise:
        opt_states = {}
        for name, params in state.params.items():
            like = partial(_mirrors, params)
            opt_states[name] = jax.tree.map(
                lambda x, like=like: pack(x) if like(x) else x, state.opt_states[name], is_leaf=like
            )
        params = {name: pack(x) for name, x in state.params.items()}
        state = state._replace(params=params, opt_states=opt_states)
    return unpack(updater(problem._replace(loss=loss, after_step=after_step), state, epochs))


def _mirrors(params: Params, part: object) -> bool:
    """Returns whether a part of an optimiser's state is like the weights, as Adam's moments are."""
    ours, theirs = (
        (jax.tree.structure(x), [(jnp.shape(y), jnp.result_type(y)) for y in jax.tree.leaves(x)])
        for x in (params, part)
    )
    return ours == theirs
