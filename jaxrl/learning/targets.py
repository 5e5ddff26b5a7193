"""A batch's advantages and targets, from the value of what each step led to."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jaxrl
from jaxrl import returns
from jaxrl.learning import forward, stores
from jaxrl.networks.actor_critic import Carry
from jaxrl.rollout import Batch
from jaxrl.runtime import contracts
from jaxrl.stages.protocol import overrides
from jaxrl.state import State
from jaxrl.utils import any_lane, select

__all__: list[str] = []


def add(agent: "jaxrl.Agent", state: State, key: Array, batch: Batch) -> Batch:
    """Adds `advantage` and `target`, and lets the stages change them.

    Columns that a stage has appended or sampled were played by older weights, so they are valued
    again. Where no loss reads the result, as in DQN, the compiler drops all of this.
    """

    def critic(carry: Carry, obs: Any) -> Array:
        first = jnp.zeros(len(jax.tree.leaves(obs)[0]), bool)
        return forward.one_step(agent, state, carry, obs, first)[1].value

    last, fresh = state.envs.carry, 0 if stores.samplers(agent) else agent.num_envs
    if batch.valid.shape[1] > fresh:
        old = jax.tree.map(lambda x: x[:, fresh:], batch)
        carry = jax.tree.map(lambda x: x[0], old.carry)
        later, out = forward.sequence(agent, state, carry, old.obs, old.first)
        batch = batch.replace(value=batch.value.at[:, fresh:].set(out.value))
        last = jax.tree.map(lambda x, more: jnp.concatenate([x[:fresh], more[-1]]), last, later)
    next_time = None if batch.time is None else batch.time + 1
    following = next_values(critic, batch, last) + forward.value_level(agent, state, next_time)
    batch = batch.replace(value=batch.value + forward.value_level(agent, state, batch.time))

    rest = (following, batch.terminated, batch.truncated, agent.gamma)
    if agent.n_step is not None:
        target = returns.n_step(batch.reward, *rest, agent.n_step)
        advantage = target - batch.value
    else:
        advantage, target = returns.gae(batch.reward, batch.value, *rest, agent.lam)
        if agent.value_lam is not None:
            _, target = returns.gae(batch.reward, batch.value, *rest, agent.value_lam)
    batch = batch.replace(advantage=advantage, target=target)
    for stage, ctx in forward.contexts(agent, state, key):
        if overrides(stage, "estimate"):
            batch = contracts.estimate(
                stage, dataclasses.replace(ctx, next_values=following), batch
            )
    return batch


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
