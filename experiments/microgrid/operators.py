"""The agent that runs the microgrid: its encoder, its stages and its settings."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl import PPO, Agent, Batch, Context, Stage, setting
from jaxrl.envs.microgrid import GRID_OBSERVATIONS, NUM_ACTIONS
from jaxrl.envs.series import HOURS
from jaxrl.networks import MLP, ActorCritic
from jaxrl.stages import Memory, Metrics, Params

__all__: list[str] = []


class Pooled(MLP):
    """An MLP on the mean and the spread of the houses' warmth, the grid's state and the hour."""

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        houses, grid = jnp.split(obs, [obs.shape[-1] - len(GRID_OBSERVATIONS)], axis=-1)
        pooled = [houses.mean(-1, keepdims=True), houses.std(-1, keepdims=True)]
        return super().__call__(jnp.concatenate([*pooled, grid], axis=-1), train)


class Days(Stage):
    """Takes from each reward what that day and hour usually pay, and logs the returns by day.

    Most of a reward's variance is the day's weather and prices, which the critic sees only as
    scores. No one action has much say in the amount taken, so the best policy stays the same.
    """

    count: int = struct.field(pytree_node=False, metadata={"setting": False})
    memory: float = setting(0.95, 0, 1)  # the weight that past rewards keep at each update

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        return (), (jnp.zeros((self.count, HOURS)), jnp.zeros((self.count, HOURS)))

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        day, hour = batch.info["day"], batch.info["hour"]
        total, visits = (self.memory * x for x in ctx.memory)
        total = total.at[day, hour].add(batch.reward)
        visits = visits.at[day, hour].add(batch.valid.astype(float))
        usual = total[day, hour] / jnp.maximum(visits[day, hour], 1)

        def by_day(x: Array) -> Array:
            return jnp.zeros(self.count).at[day].add(jnp.where(batch.done, x, 0.0))

        metrics = {"episodes": by_day(jnp.ones(())), "return_sum": by_day(batch.episode_return)}
        return (total, visits), batch.replace(reward=batch.reward - usual), metrics


def make(env: Any, env_params: Any, record: dict[str, Any]) -> Agent:
    """Returns the operator. Its settings were chosen on days other than 50-59."""
    return Agent(
        env,
        env_params,
        ActorCritic(NUM_ACTIONS, encoder=Pooled()),
        (Days(env.series.days), PPO(entropy_weight=0.03)),
        num_envs=256,
        num_steps=HOURS,
        gamma=1.0,
        lam=1.0,
        epochs=3,
        minibatches=4,
        learning_rate=1e-2,
    )
