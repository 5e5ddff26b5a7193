"""The value of each step, and of what it led to, with as few passes of the critic as can be."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.model import Model
from jaxrl.rollout import Batch
from jaxrl.types import Carry, Obs
from jaxrl.utils import any_in_vmap, select


def values(model: Model, batch: Batch, last_carry: Carry, fresh: int) -> tuple[Array, Array]:
    """Returns both as the losses get them, `[T, B]`. `last_carry` is the one after the rollout.

    The first `fresh` columns have their values from acting. Any others were appended or sampled by
    a stage, and played by older weights, so they are valued again.
    """
    if batch.valid.shape[1] > fresh:
        old = jax.tree.map(lambda x: x[:, fresh:], batch)
        carries, out = model(jax.tree.map(lambda x: x[0], old.carry), old.obs, old.first)
        batch = batch.replace(value=batch.value.at[:, fresh:].set(out.value))
        last_carry = jax.tree.map(
            lambda x, y: jnp.concatenate([x[:fresh], y[-1]]), last_carry, carries
        )

    def critic(carry: Carry, obs: Obs) -> Array:
        return model.step(carry, obs, jnp.zeros(len(jax.tree.leaves(obs)[0]), bool))[1].value

    whole = all(len(x) == len(batch.first) for x in jax.tree.leaves(batch.carry))
    later = next_values if whole else partial(_by_playing_again, model)
    return batch.value + model.value_level, later(critic, batch, last_carry) + model.value_level


def next_values(critic: Callable[[Carry, Obs], Array], batch: Batch, last_carry: Carry) -> Array:
    """Returns `[T, B]`, given `critic(carry[B], obs[B])`.

    Mostly it is the following step's value, known from acting. There is no such step at the
    rollout's end, or at a time limit; so the critic runs once, on two steps of each column. Only
    where a column holds several time limits does it run on every step.
    """
    length, columns = batch.valid.shape
    steps = jnp.arange(length)[:, None]
    limits = batch.truncated & ~batch.terminated & (steps < length - 1)
    at = limits.argmax(0)

    def beside(ends: Array, x: Array, index: Array) -> Array:
        """Returns each column's `x[index]` beside its end, so that they stay on its device."""
        picked = jax.vmap(lambda column, i: column.at[i].get(mode="clip"), (1, 0))(x, index)
        return jax.lax.collapse(jnp.stack([picked, ends], axis=1), 0, 2)

    def in_row(step: Array) -> Array:
        carry = jax.tree.map(lambda x: x[step + 1], batch.carry)
        return critic(carry, jax.tree.map(lambda x: x[step], batch.next_obs))

    carries = jax.tree.map(lambda end, x: beside(end, x, at + 1), last_carry, batch.carry)
    obs = jax.tree.map(lambda x: beside(x[-1], x, at), batch.next_obs)
    at_first_limit, at_end = jnp.unstack(critic(carries, obs).reshape(columns, 2), axis=1)
    at_limits = jax.lax.cond(
        any_in_vmap((limits & (steps > at)).any()),
        lambda: jax.lax.map(in_row, jnp.arange(length - 1)),
        lambda: jnp.broadcast_to(at_first_limit, (length - 1, columns)),
    )
    return jnp.concatenate([select(limits[:-1], at_limits, batch.value[1:]), at_end[None]])


def _by_playing_again(model: Model, critic: Callable, batch: Batch, last_carry: Carry) -> Array:
    """Returns the same for a batch that has only its first carry. A time limit needs the others."""

    def step(carry: Carry, row: tuple[Obs, Array, Obs]) -> tuple[Carry, Array]:
        carry, _ = model.step(carry, *row[:2])
        return carry, critic(carry, row[2])

    limits, start = (
        (batch.truncated & ~batch.terminated)[:-1],
        jax.tree.map(lambda x: x[0], batch.carry),
    )
    rows = jax.tree.map(lambda x: x[:-1], (batch.obs, batch.first, batch.next_obs))
    at_limits = jax.lax.cond(
        any_in_vmap(limits.any()),
        lambda: jax.lax.scan(step, start, rows)[1],
        lambda: batch.value[1:],
    )
    at_end = critic(last_carry, jax.tree.map(lambda x: x[-1], batch.next_obs))
    return jnp.concatenate([select(limits, at_limits, batch.value[1:]), at_end[None]])
