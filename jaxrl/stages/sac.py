"""The soft actor-critic."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from jaxrl.core.stage import Context
from jaxrl.distributions import TanhNormal
from jaxrl.errors import InputError
from jaxrl.networks import Output
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.stages.buffer import window
from jaxrl.stages.critics import TwinCritics, box
from jaxrl.types import Memory, Metrics, Obs, Params
from jaxrl.utils import masked_mean, toward


class SAC(TwinCritics):
    """SAC with a learned temperature (Haarnoja et al. 2018). Its memory is the target critics.

    The critics, the actor and the temperature take their gradient steps together.
    """

    temperature: float = setting(0.1, 1e-8, help="the first price of a nat of entropy")
    target_entropy: float = setting(-1.0, unit="nats", help="the aim for each axis within ±1")

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        critics = self.new_critics(ctx, batch)
        return {"critics": critics, "log_temperature": jnp.log(self.temperature)}, critics

    def precompute(self, ctx: Context, batch: Batch) -> Array:
        return jax.random.normal(ctx.key, (2, *batch.action.shape))

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        if not isinstance(out.dist, TanhNormal):
            raise InputError("SAC needs a network that gives a TanhNormal, such as Actor")
        reward, discount, later = window(self, batch)
        critics, log_temperature = ctx.params["critics"], ctx.params["log_temperature"]
        temperature = stop_gradient(jnp.exp(log_temperature))

        def soft_value(critics: Params, obs: Obs, dist: Any, noise: Array) -> tuple[Array, Array]:
            within_one = box(ctx).shrink(dist.centre), dist.radius / box(ctx).radius
            action, log_prob = TanhNormal(dist.mean, dist.std, *within_one).from_noise(noise)
            first, second = self.values(ctx, stop_gradient(critics), obs, action)
            return jnp.minimum(first, second) - temperature * log_prob, log_prob

        following = ctx.apply(stop_gradient(ctx.policy_params), later).dist
        next_value, _ = soft_value(ctx.memory, later, following, ctx.precomputed[0])
        loss, metrics = self.critic_loss(ctx, critics, batch, reward + discount * next_value)
        if not ctx.trains_policy:
            return loss, metrics

        value, log_prob = soft_value(critics, batch.obs, out.dist, ctx.precomputed[1])
        policy_loss, entropy = (-masked_mean(x, batch.valid) for x in (value, log_prob))
        excess = stop_gradient(-log_prob - self.target_entropy * batch.action.shape[-1])
        loss += policy_loss + log_temperature * masked_mean(excess, batch.valid)
        return loss, metrics | {
            "policy_loss": policy_loss,
            "entropy": entropy,
            "temperature": temperature,
        }

    def after_step(self, ctx: Context) -> Memory:
        return toward(ctx.memory, ctx.params["critics"], self.tau)
