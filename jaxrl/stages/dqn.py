"""Deep Q-learning from a replay buffer."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.core.priorities import IMPORTANCE
from jaxrl.core.stage import Context, Stage
from jaxrl.distributions import ActionValues
from jaxrl.errors import InputError
from jaxrl.networks import Output
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.stages.buffer import window
from jaxrl.types import Memory, Metrics, Params
from jaxrl.utils import masked_mean, toward


class DQN(Stage):
    """DQN (Mnih et al. 2015) on a `Buffer`'s n-step returns. Its memory is the target network.

    If `double`, the trained network picks the next action, and the target network values it
    (van Hasselt et al. 2016). With `tau` 1 and a long `period`, the target is a copy, as published.
    """

    tau: float = setting(0.01, 0, 1, help="the share of the way that the target network moves")
    period: int = setting(1, 1, static=True, help="gradient steps between two such moves")
    double: bool = setting(True, static=True, help="the trained network picks the next action")
    huber: float = setting(1.0, 0, help="the error past which the loss grows linearly")

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        return (), ctx.policy_params

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        reward, discount, later = window(self, batch)
        slow = ctx.apply(ctx.memory, later).dist
        if not (isinstance(out.dist, ActionValues) and isinstance(slow, ActionValues)):
            raise InputError("DQN needs a network that gives ActionValues, such as QNetwork")
        present = jax.lax.stop_gradient(ctx.policy_params)
        chooser = ctx.apply(present, later).dist if self.double else slow
        targets = reward + discount * slow.value_of(chooser.mode())
        values = out.dist.value_of(batch.action)
        weights = batch.info.get(IMPORTANCE)
        loss = losses.huber(values, targets, self.huber, where=batch.valid, weights=weights)
        metrics = {"value_loss": loss, "q": masked_mean(values, batch.valid)}
        return loss, metrics if weights is None else metrics | {"priority": abs(values - targets)}

    def after_step(self, ctx: Context) -> Memory:
        tau = jnp.where((ctx.step + 1) % self.period == 0, self.tau, 0)
        return toward(ctx.memory, ctx.policy_params, tau)
