"""The stage that follows the returns day by day."""

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl import Batch, Context, Stage, setting
from jaxrl.envs.series import HOURS
from jaxrl.types import Memory, Metrics, Params


class Days(Stage):
    """Logs the returns by day. A `baseline` takes from each reward what its hour usually pays.

    Most of a reward's variance is the day's weather and prices, which the critic sees only as
    scores. No one action has much say in the amount taken, so the best policy stays the same.
    """

    count: int = struct.field(pytree_node=False, metadata={"setting": False})
    baseline: bool = setting(
        True, static=True, help="take from a reward what its hour usually pays"
    )
    memory: float = setting(0.95, 0, 1, help="the share of that usual reward that an update keeps")

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        return (), (jnp.zeros((self.count, HOURS)), jnp.zeros((self.count, HOURS)))

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        day, hour = batch.info["day"], batch.info["hour"]
        total, visits = (self.memory * x for x in ctx.memory)
        total = total.at[day, hour].add(batch.reward)
        visits = visits.at[day, hour].add(batch.valid.astype(float))
        usual = total[day, hour] / jnp.maximum(visits[day, hour], 1)

        def by_day(x: Array) -> Array:
            return jnp.zeros(self.count).at[day].add(x)

        own = batch.info.get("unshaped", batch.reward)
        metrics = {"hours": by_day(batch.valid.astype(float)), "return_sum": by_day(own)}
        return (total, visits), batch.replace(reward=batch.reward - self.baseline * usual), metrics
