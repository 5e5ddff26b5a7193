"""The value of what each step of a rollout led to."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.rollout import Batch
from jaxrl.utils import any_lane, select

__all__: list[str] = []


def next_values(critic: Callable[[Any, Any], Array], batch: Batch, last_carry: Any) -> Array:
    """Returns `[T, B]`, given `critic(carry[B], obs[B])` and the memory after the last step.

    Mostly it is the following step's value, known from acting. There is no such step at the
    rollout's end, or at a time limit; so the critic runs once, on two steps of each column. Only
    where a column holds several time limits does it run on every step.
    """
    length, columns = batch.valid.shape
    steps = jnp.arange(length)[:, None]
    limits = batch.truncated & ~batch.terminated & (steps < length - 1)
    at = limits.argmax(0)

    def both(ends: Array, x: Array, index: Array) -> Array:
        """Returns each column's `x[index]` beside its end, so that they stay on its device."""
        picked = jax.vmap(lambda column, i: column.at[i].get(mode="clip"), (1, 0))(x, index)
        return jax.lax.collapse(jnp.stack([picked, ends], axis=1), 0, 2)

    carries = jax.tree.map(lambda end, x: both(end, x, at + 1), last_carry, batch.carry)
    obs = jax.tree.map(lambda x: both(x[-1], x, at), batch.next_obs)
    fresh = critic(carries, obs).reshape(columns, 2)

    def at_every_step() -> Array:
        def row(step: Array) -> Array:
            carry = jax.tree.map(lambda x: x[step + 1], batch.carry)
            return critic(carry, jax.tree.map(lambda x: x[step], batch.next_obs))

        return jax.lax.map(row, jnp.arange(length - 1))

    several = any_lane((limits & (steps > at)).any())
    at_limits = jax.lax.cond(
        several, at_every_step, lambda: jnp.broadcast_to(fresh[:, 0], (length - 1, columns))
    )
    known = select(limits[:-1], at_limits, batch.value[1:])
    return jnp.concatenate([known, fresh[None, :, 1]])
