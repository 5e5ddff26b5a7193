"""A replay buffer, as a stage."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.priorities import IMPORTANCE
from jaxrl.core.stage import Context, Stage
from jaxrl.errors import InputError, unknown
from jaxrl.fast.sum_tree import proportional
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
LEAST = 1e-6  # the ε of a priority, so that no step is never drawn again


class Buffer(Stage):
    """Keeps the latest steps, and swaps each rollout for a sample of them, `[1, N]`.

    A sample's `info` has what its target needs: `n_step_reward` + `n_step_discount` × the value of
    `n_step_obs`. The window is the agent's `n_step` long, but ends with its episode or the newest
    step. The discount is 0 after a true ending, and not after a time limit.

    The sample is uniform, or with a `priority` α it is prioritized (Schaul et al. 2016): a step's
    chance P goes as (|TD error| + ε)^α, and its `info["importance"]` as P^−β, up to 1.
    """

    size: int = setting(100_000, 1, 2**30, static=True, help="steps kept, in whole rollouts")
    batch_size: int = setting(128, 1, 2**20, static=True, help="steps in each minibatch")
    warmup: float = setting(1000.0, 0, unit="steps", help="what is collected before learning")
    info: tuple[str, ...] = setting((), static=True, help="keys of info that are kept too")
    priority: float | None = setting(None, 0, 1, help="α, for prioritized replay; 0.6 is usual")
    importance: float = setting(0.4, 0, 1, help="prioritized replay's first β, which rises to 1")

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
        if self.priority is not None:  # a step that was never learned from gets the highest so far
            blank |= {"priority": jnp.zeros((envs, length)), "highest": jnp.ones(())}
        return (), blank

    def sample_batch(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch]:
        (steps, columns), (envs, length) = batch.valid.shape, ctx.memory["valid"].shape
        if columns != envs:
            raise InputError("a Buffer replays steps already, so it takes no Replay after it")
        start = ctx.updates % (length // steps) * steps
        filled = jnp.minimum(ctx.updates + 1, length // steps) * steps

        def write(old: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(old, new.swapaxes(0, 1), start, axis=1)

        new = self._kept(batch)
        if self.priority is not None:
            new["priority"] = jnp.where(batch.valid, ctx.memory["highest"], 0)
        memory = ctx.memory | jax.tree.map(write, {name: ctx.memory[name] for name in new}, new)

        count, newest = ctx.minibatches * self.batch_size, start + steps - 1
        if self.priority is None:
            # Each group of environments gives as many samples, so that none leaves its device.
            groups = math.gcd(envs, self.batch_size)
            bits = jax.random.bits(ctx.key, (2, groups, count // groups), jnp.uint32)
            member, age = (bits >> 1).astype(jnp.int32)
            member, age = member % (envs // groups), age % filled
        else:
            groups, place = 1, proportional(ctx.key, memory["priority"].ravel(), count)[None]
            member, age = place // length, (newest - place) % length

        def read(tree: Tree, later: Array | int = 0) -> Tree:
            """Returns the sampled steps, or those that many steps after them."""
            at = member * length + (newest - age + later) % length
            pick = jax.vmap(lambda x, own: x.at[own].get(mode="promise_in_bounds"))
            return jax.tree.map(lambda x: pick(x.reshape(groups, -1, *x.shape[2:]), at), tree)

        own = read({name: memory[name] for name in new})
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
        if self.priority is not None:
            chance = jnp.maximum(own.pop("priority"), LEAST)
            beta = self.importance + (1 - self.importance) * ctx.progress
            own["info"] |= {IMPORTANCE: (chance.min() / chance) ** beta, "place": place}
        own["valid"] &= ctx.env_steps + steps * envs >= self.warmup
        own |= dict.fromkeys(
            ("value", "episode_return", "advantage", "target"), jnp.zeros_like(reward)
        )
        return memory, batch.replace(**jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[None], own))

    def prioritize(self, ctx: Context, batch: Batch, priority: Array) -> Memory:
        """A step that was drawn several times takes the highest, so no order of writes matters."""
        assert self.priority is not None
        old = ctx.memory["priority"]
        new = jnp.where(batch.valid, (priority + LEAST) ** self.priority, 0)
        at = jnp.where(batch.valid, batch.info["place"], old.size)  # past the end, to be dropped
        written = old.ravel().at[at].set(0, mode="drop").at[at].max(new, mode="drop")
        highest = jnp.maximum(ctx.memory["highest"], new.max())
        return ctx.memory | {"priority": written.reshape(old.shape), "highest": highest}

    def _kept(self, batch: Batch) -> Memory:
        info = {name: batch.info[name] for name in self.info}
        return {name: getattr(batch, name) for name in KEPT} | {"info": info}


def window(stage: Stage, batch: Batch) -> tuple[Array, Array, Obs]:
    """Returns a sample's `n_step_reward`, `n_step_discount` and `n_step_obs`."""
    if "n_step_obs" not in batch.info:
        raise InputError(f"{type(stage).__name__} needs a Buffer among the agent's stages")
    return batch.info["n_step_reward"], batch.info["n_step_discount"], batch.info["n_step_obs"]
