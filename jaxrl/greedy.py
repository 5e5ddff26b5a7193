"""The stages that make A2C into A3C++ (Nakabi and Toivanen 2021)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.distributions import Distribution
from jaxrl.errors import InputError
from jaxrl.rollout import Batch, Policy, is_discrete
from jaxrl.settings import setting
from jaxrl.stages import Context, Memory, Metrics, Params, Stage
from jaxrl.utils import select

__all__: list[str] = []


class EpsilonArgmax(Stage):
    """Takes the likeliest action, or with the chance ε a uniform one. `info["epsilon"]` has ε."""

    start: float = setting(0.5, 0, 1)
    decay: float = setting(5e-5, 0)  # for each environment step
    floor: float = setting(0.001, 0, 1)

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        if not is_discrete(ctx.action_space):
            raise InputError("a3c++ and EpsilonArgmax need discrete actions; use ppo")
        return (), ()

    def act(self, ctx: Context, dist: Distribution, action: Array) -> Array:
        chance_key, action_key = jax.random.split(ctx.key)
        explore = jax.random.uniform(chance_key, action.shape) < self._epsilon(ctx)
        uniform = jax.random.randint(action_key, action.shape, 0, ctx.action_space.n)
        return jnp.where(explore, uniform, dist.mode())

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        epsilon = self._epsilon(ctx)
        info = {**batch.info, "epsilon": jnp.full_like(batch.reward, epsilon)}
        return (), batch.replace(info=info), {"epsilon": epsilon}

    def _epsilon(self, ctx: Context) -> Array:
        return jnp.maximum(self.floor, self.start - self.decay * ctx.env_steps)


class Kept(struct.PyTreeNode):
    returns: Array  # [groups]; −∞ where nothing is kept yet
    params: Params  # [groups, ...]


class KeepBest(Stage):
    """Keeps the weights that played the best training episode, and plays them once trained.

    Episodes count once ε is below `max_epsilon`; until one has, the last weights play. Only weights
    are kept, so the agent should not normalize observations. A subclass may keep several `groups`.
    """

    max_epsilon: float = setting(0.1, 0)

    def groups(self, batch: Batch) -> Array:
        """Returns whether each step belongs to each group, `[T, B, groups]`."""
        return batch.valid[..., None]

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        count = self.groups(batch).shape[-1]
        params = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), ctx.policy_params)
        return (), Kept(jnp.full(count, -jnp.inf), params)

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        counts = batch.done & (batch.info.get("epsilon", 0.0) < self.max_epsilon)
        ended = self.groups(batch) & counts[..., None]
        best = jnp.where(ended, batch.episode_return[..., None], -jnp.inf).max((0, 1))
        present = Kept(best, jax.tree.map(lambda x: x[None], ctx.policy_params))
        kept = select(best > ctx.memory.returns, present, ctx.memory)
        return kept, batch, {"kept": jnp.isfinite(kept.returns).sum()}

    def policy(self, ctx: Context, policy_of: Callable[[Params], Policy]) -> Policy:
        kept, best = ctx.memory, jnp.argmax(ctx.memory.returns)
        params = jax.tree.map(lambda x: x[best], kept.params)
        return policy_of(select(jnp.isfinite(kept.returns[best]), params, ctx.policy_params))


class Replay(Stage):
    """Appends kept columns to each rollout, then keeps a uniform sample of them all: old ones fade.

    It goes last, so that no other stage sees a step twice. There are no importance weights.
    """

    size: int = setting(8, 1, 65_536, static=True)  # columns, each of `num_steps` steps

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        def blank(x: Array) -> Array:
            return jnp.zeros_like(x, shape=(len(x), self.size, *x.shape[2:]))

        return (), jax.tree.map(blank, batch)

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        both: Any = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), batch, ctx.memory)
        filled = both.valid.any(0)
        _, chosen = jax.lax.top_k(filled + jax.random.uniform(ctx.key, filled.shape), self.size)
        return jax.tree.map(lambda x: x[:, chosen], both), both, {}
