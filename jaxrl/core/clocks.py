"""Where each environment stands in time, and the cuts that put them out of step.

They all start together. Where episodes have one length they would stay in step for ever, so that a
rollout held a single moment of them, and the policy would forget the rest. So one early episode of
each is cut short.

A cut is a time limit on a rollout's last step, so the steps themselves cost no more.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import rollout
from jaxrl.environment import Env
from jaxrl.fast import resets
from jaxrl.rollout import Batch, Clocks, Envs
from jaxrl.types import EnvParams, EnvState, Obs
from jaxrl.utils import any_in_vmap, select


def start(env: Env, env_params: EnvParams, size: int) -> Clocks:
    """Returns those of new environments, whose cuts are spread evenly over the time limit."""
    zeros, limit = jnp.zeros(size, jnp.float32), rollout.time_limit(env, env_params, 2.0**31)
    return Clocks(zeros, zeros, _shares(size) * jnp.float32(limit))


def count(envs: Envs, batch: Batch) -> tuple[Envs, Batch]:
    """Gives a rollout its `time`. `envs` are those after it."""
    assert envs.clocks
    now = jnp.arange(len(batch.first), dtype=jnp.float32)[:, None]
    time = now - jax.lax.cummax(jnp.where(batch.first, now, -envs.clocks.time))
    return envs.replace(clocks=envs.clocks.replace(time=time[-1] + 1)), batch.replace(time=time)


def stagger(
    env: Env, env_params: EnvParams, key: Array, envs: Envs, batch: Batch
) -> tuple[Envs, Batch]:
    """Truncates a rollout where a cut is due, and gives the environments after it new episodes.

    An episode that ends before its cut shows how long they really are, and the cut then falls at
    its share of the next.
    """
    if not (envs.clocks and getattr(env, "resets_singly", True)):
        return envs, batch
    length, size = batch.done.shape
    age = envs.clocks.age + length
    in_the_next = jnp.where(batch.done.any(0), age * (1 + _shares(size)), jnp.inf)
    cut_at = jnp.minimum(envs.clocks.cut_at, in_the_next)
    due = (cut_at > 0) & (cut_at <= age) & ~envs.first

    def restart() -> tuple[Obs, EnvState]:
        keys = jax.random.split(key, size)
        if rollout.on_host(env):
            obs, state = jax.vmap(env.reset_if)(due, keys, envs.state)
            return select(due, obs, envs.obs), state
        fresh = jax.vmap(lambda key: tuple(env.reset(key, env_params)))(keys)
        return select(due, fresh, (envs.obs, envs.state))

    if resets.suit(env, env_params, envs.state, envs.obs):  # so cheap that a branch would cost more
        obs, state = restart()
    else:
        obs, state = jax.lax.cond(any_in_vmap(due.any()), restart, lambda: (envs.obs, envs.state))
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
