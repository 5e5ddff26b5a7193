"""A critic and a discount for the bonus alone, as RND was published (Burda et al. 2019)."""

from typing import cast

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxrl import losses, returns
from jaxrl.core.normalization import Moments
from jaxrl.core.stage import Context, Stage
from jaxrl.errors import InputError
from jaxrl.fast.recurrence import accumulate
from jaxrl.networks import MLP, Output, foreign
from jaxrl.networks.dynamics import Critic
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.types import Memory, Metrics, Obs, Params


class BonusCritic(Stage):
    """Takes the bonus out of the reward again, values it apart, and adds the two advantages.

    It follows a curiosity, in an actor-critic agent. The bonus is divided by the running deviation
    of its discounted sum, so `weight` takes the place of the curiosity's `scale`.
    """

    weight: float = setting(
        0.5, 0, help="the weight of the bonus's advantage, in the reward's unit"
    )
    gamma: float = setting(0.99, 0, 1, help="the bonus's own discount")
    episodic: bool = setting(False, static=True, help="the bonus's return stops at an ending")
    encoder: nn.Module = setting(MLP(), static=True)

    def __post_init__(self) -> None:
        foreign.adopt(self, "encoder")

    @property
    def name(self) -> str:
        return "bonus" if type(self) is BonusCritic else super().name

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        if "intrinsic" not in batch.info:
            raise InputError("the bonus's critic needs a curiosity before it")
        params = Critic(ctx.encoder_for(self.encoder)).init(ctx.key, ctx.inputs(batch.obs))
        return params, (jnp.zeros(batch.reward.shape[1:], jnp.float32), Moments.empty())

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        (running, moments), bonus = ctx.memory, batch.info["intrinsic"].astype(jnp.float32)
        sums = accumulate(jnp.full_like(bonus, self.gamma), bonus, running, axis=0)
        memory = sums[-1], moments.add(sums, batch.valid)
        return memory, batch.replace(reward=batch.reward - bonus), {}

    def estimate(self, ctx: Context, batch: Batch) -> Batch:
        bonus = batch.info["intrinsic"] / jnp.sqrt(ctx.memory[1].variance + 1e-30)
        values, following = (self._value(ctx, x) for x in (batch.obs, batch.next_obs))
        ends = batch.terminated, batch.truncated
        if not self.episodic:  # a rollout's last step knows only its own final observation
            following, ends = following.at[:-1].set(values[1:]), (jnp.zeros_like(batch.done),) * 2
        advantage, target = returns.gae(bonus, values, following, *ends, self.gamma, ctx.lam)
        info = batch.info | {"intrinsic_target": target}
        # They are added in the reward's unit, so that scaling the values leaves the task as it is.
        unit = 1 / ctx.scale_rewards(jnp.ones(()))
        both = (unit * batch.advantage + self.weight * advantage) / jnp.maximum(unit, self.weight)
        return batch.replace(advantage=both, info=info)

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        values, targets = self._value(ctx, batch.obs), batch.info["intrinsic_target"]
        return (loss := losses.value(values, targets, where=batch.valid)), {"value_loss": loss}

    def _value(self, ctx: Context, obs: Obs) -> Array:
        return cast(Array, Critic(ctx.encoder_for(self.encoder)).apply(ctx.params, ctx.inputs(obs)))
