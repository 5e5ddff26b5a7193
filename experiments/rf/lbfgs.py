"""L-BFGS (Liu and Nocedal 1989) that evaluates its function exactly once a step.

A line search would make every start in a `vmap` wait for the slowest. Here a step that fails is
shortened at the next try, and still teaches its curvature.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.fast import packing
from jaxrl.utils import select

MEMORY = 12


def minimize(function: Callable[[Array], Array], x: Array, steps: Array | int) -> Array:
    """Returns the vector `x` after that many evaluations of the gradient."""

    def step(_: Array, loop: tuple) -> tuple:
        (x, value, gradient), history, length = loop
        move = -length * _precondition(gradient, *history)
        new_value, new_gradient = jax.value_and_grad(function)(x + move)
        slope, new_slope, change = gradient @ move, new_gradient @ move, new_gradient - gradient
        # Near the minimum float32 cannot see the value fall, but the slope still tells
        # (Hager and Zhang 2005).
        level = (new_value <= value + 1e-5 * jnp.abs(value)) & (new_slope <= -0.8 * slope)
        better = (new_value <= value + 1e-4 * slope) | level

        moves, changes, inverses, scale = history
        curvature = move @ change
        learned = (
            jnp.concatenate([move[None], moves[:-1]]),
            jnp.concatenate([change[None], changes[:-1]]),
            jnp.concatenate([1 / curvature[None], inverses[:-1]]),
            curvature / (change @ change),
        )
        convex = curvature > 1e-16
        history = select(convex, learned, (moves, changes, inverses, scale))
        point = select(better, (x + move, new_value, new_gradient), (x, value, gradient))
        return point, history, jnp.where(better, jnp.where(convex, 1, 2 * length), length / 3)

    # The first step moves nowhere, and so finds the value and the gradient at `x`.
    history = (*jnp.zeros((2, MEMORY, len(x))), jnp.zeros(MEMORY), jnp.float32(1e-4))
    loop = (x, jnp.float32(jnp.inf), jnp.zeros_like(x)), history, jnp.float32(0.5)
    return jax.lax.fori_loop(0, steps, step, loop)[0][0]


def _precondition(
    vector: Array, moves: Array, changes: Array, inverses: Array, scale: Array
) -> Array:
    """Returns `vector` times the inverse Hessian that the history, newest first, suggests."""

    def remove(vector: Array, pair: tuple[Array, ...]) -> tuple[Array, Array]:
        move, change, inverse = pair
        amount = inverse * (move @ vector)
        return vector - amount * change, amount

    def restore(vector: Array, pair: tuple[Array, ...]) -> tuple[Array, None]:
        move, change, inverse, amount = pair
        return vector + (amount - inverse * (change @ vector)) * move, None

    # A GPU's host launches the kernels of so small a loop one by one, and cannot keep up.
    vector, amounts = packing.scan(remove, vector, (moves, changes, inverses), unroll=MEMORY)
    pairs = moves, changes, inverses, amounts
    return packing.scan(restore, scale * vector, pairs, reverse=True, unroll=MEMORY)[0]
