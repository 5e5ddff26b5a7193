"""A stage that keeps the best weights, as A3C++ does (Nakabi and Toivanen 2021)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.core.stage import Context, Stage
from jaxrl.rollout import Batch, Policy
from jaxrl.settings import setting
from jaxrl.types import Memory, Metrics, Params
from jaxrl.utils import select


class Kept(struct.PyTreeNode):
    returns: Array  # [groups]; −∞ where nothing is kept yet
    params: Params  # [groups, ...]


class KeepBest(Stage):
    """Keeps the weights that played the best training episode, and plays them once trained.

    Episodes count once ε is below `max_epsilon`; until one has, the last weights play. Only weights
    are kept, so the agent should not normalize observations. A subclass may keep several `groups`.
    """

    max_epsilon: float = setting(0.1, 0, help="networks are kept only while ε is below this")

    lasting_memory = False  # in a harder task, an old record would never be broken

    def groups(self, batch: Batch) -> Array:
        """Returns whether each step belongs to each group, `[T, B, groups]`."""
        return batch.valid[..., None]

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        count = self.groups(batch).shape[-1]
        params = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), ctx.policy_params)
        return (), Kept(jnp.full(count, -jnp.inf), params)

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        counts = batch.finished & (batch.info.get("epsilon", 0.0) < self.max_epsilon)
        ended = self.groups(batch) & counts[..., None]
        best = jnp.where(ended, batch.episode_return[..., None], -jnp.inf).max((0, 1))
        present = Kept(best, jax.tree.map(lambda x: x[None], ctx.policy_params))
        kept = select(best > ctx.memory.returns, present, ctx.memory)
        return kept, batch, {"kept": jnp.isfinite(kept.returns).sum()}

    def policy(self, ctx: Context, policy_of: Callable[[Params], Policy]) -> Policy:
        kept, best = ctx.memory, jnp.argmax(ctx.memory.returns)
        params = jax.tree.map(lambda x: x[best], kept.params)
        return policy_of(select(jnp.isfinite(kept.returns[best]), params, ctx.policy_params))
