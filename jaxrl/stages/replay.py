"""A stage that trains on old rollouts too."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.stage import Context, Stage
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.types import Memory, Metrics, Params


class Replay(Stage):
    """Appends kept columns to each rollout, then keeps a uniform sample of them all: old ones fade.

    It goes last, so that no other stage sees a step twice. There are no importance weights.
    """

    size: int = setting(8, 1, 65_536, static=True, help="environments' rollouts that are kept")

    lasting_memory = False

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        def blank(x: Array) -> Array:
            return jnp.zeros_like(x, shape=(len(x), self.size, *x.shape[2:]))

        return (), jax.tree.map(blank, batch)

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        both: Batch = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), batch, ctx.memory)
        filled = both.valid.any(0)
        _, chosen = jax.lax.top_k(filled + jax.random.uniform(ctx.key, filled.shape), self.size)
        return jax.tree.map(lambda x: x[:, chosen], both), both, {}
