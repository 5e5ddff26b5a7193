"""Where each environment stands in time, and the cuts that put them out of step.

They all start together. Where episodes have one length they would stay in step for ever, so that a
rollout held a single moment of them, and the policy would forget the rest. So one early episode of
each is cut short.

A cut is a time limit on a rollout's last step, so the steps themselves cost no more.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl import rollout
from jaxrl.fast import resets
from jaxrl.rollout import Batch, Envs
from jaxrl.utils import any_lane, select

__all__: list[str] = []


class Clocks(struct.PyTreeNode):
    """Numbers of steps, each `[B]`."""

    time: Array  # in the episode of the last step
    age: Array  # in all episodes
    cut_at: Array  # the age at which the episode is cut, or 0 once that is past

    @classmethod
    def start(cls, env: Any, env_params: Any, size: int) -> Self:
        """Returns those of new environments, whose cuts are spread evenly over the time limit."""
        zeros, limit = jnp.zeros(size, jnp.float32), rollout.time_limit(env, env_params, 2.0**31)
        return cls(zeros, zeros, _shares(size) * jnp.float32(limit))


def count(envs: Envs, batch: Batch) -> tuple[Envs, Batch]:
    """Gives a rollout its `time`. `envs` are those after it."""
    now = jnp.arange(len(batch.first), dtype=jnp.float32)[:, None]
    time = now - jax.lax.cummax(jnp.where(batch.first, now, -envs.clocks.time))
    return envs.replace(clocks=envs.clocks.replace(time=time[-1] + 1)), batch.replace(time=time)


def stagger(env: Any, env_params: Any, key: Array, envs: Envs, batch: Batch) -> tuple[Envs, Batch]:
    """Truncates a rollout where a cut is due, and gives the environments after it new episodes.

    `key` is the rollout's. An episode that ends before its cut shows how long they really are,
    and the cut then falls at its share of the next.
    """
    length, size = batch.done.shape
    age = envs.clocks.age + length
    in_the_next = jnp.where(batch.done.any(0), age * (1 + _shares(size)), jnp.inf)
    cut_at = jnp.minimum(envs.clocks.cut_at, in_the_next)
    due = (cut_at > 0) & (cut_at <= age) & ~envs.first

    def restart() -> Any:
        own_key = jax.random.fold_in(key, 2**32 - 1)
        if rollout.on_host(env):
            obs, state = jax.vmap(env.reset_if)(due, jax.random.split(own_key, size), envs.state)
            return select(due, obs, envs.obs), state
        fresh = rollout.start(env, env_params, own_key, size)
        return select(due, (fresh.obs, fresh.state), (envs.obs, envs.state))

    if resets.suit(env, env_params, envs.state, envs.obs):  # so cheap that a branch would cost more
        obs, state = restart()
    else:
        obs, state = jax.lax.cond(any_lane(due.any()), restart, lambda: (envs.obs, envs.state))
    envs = envs.replace(
        state=state,
        obs=obs,
        first=envs.first | due,
        episode_return=jnp.where(due, 0, envs.episode_return),
        clocks=envs.clocks.replace(age=age, cut_at=jnp.where(cut_at <= age, 0, cut_at)),
    )
    cut = due & (jnp.arange(length)[:, None] == length - 1)
    return envs, batch.replace(truncated=batch.truncated | cut, cut=cut)


def _shares(size: int) -> Array:
    """Returns the share of an episode after which each is cut. The first is never cut."""
    return jnp.arange(size, dtype=jnp.float32) / size
