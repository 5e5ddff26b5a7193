"""Deals a rollout into minibatches, with no sort and no traffic between devices.

The steps, or whole columns, stand in groups of as many neighbours as there are minibatches. Each
group is dealt out from a random start, so that every minibatch gets one of every group.
"""

import jax
import jax.numpy as jnp
from jax import Array

import jaxrl
from jaxrl.errors import InputError
from jaxrl.learning import stores
from jaxrl.rollout import Batch

__all__: list[str] = []


def keep_columns(agent: "jaxrl.Agent") -> bool:
    """Returns whether minibatches take whole columns, as memory, workers and some stages need."""
    if agent.stale or stores.samplers(agent) or any(x.whole_columns for x in agent.stages):
        return True
    return bool(jax.tree.leaves(jax.eval_shape(lambda: agent.initial_carry(1))))


def units(agent: "jaxrl.Agent", columns: int) -> int:
    """Returns how many columns, or steps, the minibatches share."""
    return columns if keep_columns(agent) else columns * agent.num_steps


def check(agent: "jaxrl.Agent", columns: int) -> None:
    """Refuses minibatches that would be unequal, in a batch of that many columns."""
    if agent.minibatches % agent.policy_delay:
        raise InputError(
            f"policy_delay={agent.policy_delay} must divide minibatches={agent.minibatches}"
        )
    if (size := units(agent, columns)) % agent.minibatches and not stores.samplers(agent):
        what = "num_envs × num_steps"
        if keep_columns(agent):
            what = "num_envs, as recurrent and stale agents split by it"
        if columns > agent.num_envs:
            what += ", with the replayed columns"
        divisors = [n for n in range(1, min(size, 4096) + 1) if size % n == 0]
        nearest = min(divisors, key=lambda n: abs(n - agent.minibatches))
        raise InputError(
            f"minibatches={agent.minibatches} must divide {size} ({what}); "
            f"the nearest that does is minibatches={nearest}"
        )


def group(batch: Batch, count: int, columns: bool) -> Batch:
    """Returns `[T, groups, count, ...]` of whole columns, or `[1, groups, count, ...]` of steps."""

    def fold(x: Array) -> Array:
        if not columns and count > 1:
            x = jax.lax.collapse(x.swapaxes(0, 1), 0, 2)[None]  # a device's steps stay together
        return x.reshape(len(x), x.shape[1] // count, count, *x.shape[2:])

    return jax.tree.map(fold, batch)


def deal(key: Array, grouped: Batch, epochs: int) -> Array:
    """Returns each minibatch's place in each group, `[epochs, count, groups]`."""
    _, groups, count = grouped.valid.shape
    starts = jax.random.bits(key, (epochs, 1, groups), jnp.uint32) % count
    return (starts + jnp.arange(count, dtype=jnp.uint32)[:, None]) % count


def take(grouped: Batch, places: Array | None) -> Batch:
    """Returns the minibatches at `places`, or else as they stand, `[count, T, groups, ...]`."""
    if places is None or len(places) == 1:
        return jax.tree.map(lambda x: jnp.moveaxis(x, 2, 0), grouped)
    pick = jax.vmap(lambda x, own: x.at[:, own].get(mode="promise_in_bounds").swapaxes(0, 1), 1, 2)
    return jax.tree.map(lambda x: pick(x, places), grouped)
