"""A replay buffer, as a stage."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.stage import Context, Stage
from jaxrl.errors import InputError, unknown
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.types import Memory, Obs, Params, Tree

KEPT = (
    "obs",
    "first",
    "action",
    "log_prob",
    "reward",
    "next_obs",
    "terminated",
    "truncated",
    "valid",
)


class Buffer(Stage):
    """Keeps the latest steps, and swaps each rollout for a uniform sample of them, `[1, N]`.

    A sample's `info` has what its target needs: `n_step_reward` + `n_step_discount` × the value of
    `n_step_obs`. The window is the agent's `n_step` long, but ends with its episode or the newest
    step. The discount is 0 after a true ending, and not after a time limit.
    """

    size: int = setting(100_000, 1, 2**30, static=True, help="steps kept, in whole rollouts")
    batch_size: int = setting(128, 1, 2**20, static=True, help="steps in each minibatch")
    warmup: float = setting(1000.0, 0, unit="steps", help="collected before any are learned from")
    info: tuple[str, ...] = setting((), static=True, help="keys of info that are kept too")

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        if jax.tree.leaves(batch.carry):
            raise InputError("a Buffer keeps single steps, so no recurrent network; use pqn or ppo")
        if missing := [name for name in self.info if name not in batch.info]:
            raise unknown("buffer.info", missing[0], batch.info)
        steps, envs = batch.valid.shape
        length = steps * math.ceil(self.size / (steps * envs))
        blank = jax.tree.map(
            lambda x: jnp.zeros_like(x, shape=(envs, length, *x.shape[2:])), self._kept(batch)
        )
        return (), blank

    def sample_batch(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch]:
        (steps, columns), (envs, length) = batch.valid.shape, ctx.memory["valid"].shape
        if columns != envs:
            raise InputError("a Buffer replays steps already, so it takes no Replay after it")
        start = ctx.updates % (length // steps) * steps
        filled = jnp.minimum(ctx.updates + 1, length // steps) * steps

        def write(old: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(old, new.swapaxes(0, 1), start, axis=1)

        memory = jax.tree.map(write, ctx.memory, self._kept(batch))

        # Each group of environments gives as many samples, so that none leaves its device.
        groups = math.gcd(envs, self.batch_size)
        shape = (2, groups, ctx.minibatches * self.batch_size // groups)
        member, age = (jax.random.bits(ctx.key, shape, jnp.uint32) >> 1).astype(jnp.int32)
        member, age = member % (envs // groups), age % filled

        def read(tree: Tree, later: Array | int = 0) -> Tree:
            """Returns the sampled steps, or those that many steps after them."""
            at = member * length + (start + steps - 1 - age + later) % length
            pick = jax.vmap(lambda x, own: x.at[own].get(mode="promise_in_bounds"))
            return jax.tree.map(lambda x: pick(x.reshape(groups, -1, *x.shape[2:]), at), tree)

        own = read(memory)
        reward, last = ctx.scale_rewards(own["reward"]), jnp.zeros_like(age)
        for later in range(1, min(ctx.n_step or 1, length)):
            goes_on = (last == later - 1) & (later <= age) & ~read(memory["first"], later)
            goes_on &= ~read(memory["terminated"], later - 1)  # as at a lost life, with no reset
            more = ctx.gamma**later * ctx.scale_rewards(read(memory["reward"], later))
            reward, last = reward + jnp.where(goes_on, more, 0), last + goes_on
        own["info"] |= {
            "n_step_reward": reward,
            "n_step_discount": jnp.where(
                read(memory["terminated"], last), 0, ctx.gamma ** (last + 1)
            ),
            "n_step_obs": read(memory["next_obs"], last),
        }
        own["valid"] &= ctx.env_steps + steps * envs >= self.warmup
        own |= dict.fromkeys(
            ("value", "episode_return", "advantage", "target"), jnp.zeros_like(reward)
        )
        return memory, batch.replace(**jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[None], own))

    def _kept(self, batch: Batch) -> Memory:
        info = {name: batch.info[name] for name in self.info}
        return {name: getattr(batch, name) for name in KEPT} | {"info": info}


def window(stage: Stage, batch: Batch) -> tuple[Array, Array, Obs]:
    """Returns a sample's `n_step_reward`, `n_step_discount` and `n_step_obs`."""
    if "n_step_obs" not in batch.info:
        raise InputError(f"{type(stage).__name__} needs a Buffer among the agent's stages")
    return batch.info["n_step_reward"], batch.info["n_step_discount"], batch.info["n_step_obs"]
