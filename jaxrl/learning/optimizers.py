"""The optimisers, and their step on weights that are packed into one array."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.fast import packing

__all__: list[str] = []

Optimizer = Callable[[Array], optax.GradientTransformation]  # of a learning rate


def adam(rate: Array) -> optax.GradientTransformation:
    """Returns the default optimiser."""
    return optax.adam(rate, eps=1e-5)


def rmsprop(rate: Array) -> optax.GradientTransformation:
    """Returns TensorFlow 1's RMSProp."""
    return optax.rmsprop(rate, decay=0.9, eps=1e-10, initial_scale=1.0)


# These treat every weight alike and by itself, so they can step on the packed array.
_ELEMENTWISE = (adam, rmsprop, optax.adam, optax.adamw, optax.rmsprop, optax.sgd)


class Descent:
    """Takes one tree of weights through an update. They and their optimiser's state are packed.

    `rows` are a minibatch's steps. The more there are, the less a copy of the weights matters.
    """

    def __init__(self, optimizer: Optimizer, rate: Array, params: Any, opt_state: Any, rows: int):
        self._optimizer = optimizer(rate)
        self._elementwise = any(optimizer is known for known in _ELEMENTWISE)
        self.limit = max(packing.SMALL, 16 * rows)
        weights, self.unpack = packing.pack(params, self.limit)

        # The parts of the state that mirror the weights, such as Adam's moments, are packed alike.
        def mirrors(x: Any) -> bool:
            return _shapes(x) == _shapes(params)

        self._mirrors = jax.tree.map(mirrors, opt_state, is_leaf=mirrors)
        self.start = weights, self._each(self._pack, opt_state)

    def step(self, packed: Any, grads: Any) -> Any:
        """Returns the packed weights and state, moved by a gradient that is packed too."""
        if not jax.tree.leaves(grads):
            return packed
        if self._elementwise:
            return self._move(grads, *packed)
        params, opt_state = self._move(self.unpack(grads), *self.finish(packed))
        return self._pack(params), self._each(self._pack, opt_state)

    def finish(self, packed: Any) -> tuple[Any, Any]:
        """Returns the weights and the state as trees."""
        return self.unpack(packed[0]), self._each(self.unpack, packed[1])

    def _move(self, grads: Any, params: Any, opt_state: Any) -> tuple[Any, Any]:
        changes, opt_state = self._optimizer.update(grads, opt_state, params)
        return optax.apply_updates(params, changes), opt_state

    def _pack(self, tree: Any) -> Any:
        return packing.pack(tree, self.limit)[0]

    def _each(self, function: Callable, opt_state: Any) -> Any:
        return jax.tree.map(lambda mine, x: function(x) if mine else x, self._mirrors, opt_state)


def _shapes(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [(jnp.shape(x), jnp.result_type(x)) for x in leaves]
