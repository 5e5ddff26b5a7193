"""The twin delayed deterministic policy gradient."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.stage import Context
from jaxrl.distributions import Distribution, Normal
from jaxrl.errors import InputError
from jaxrl.networks import Output
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.stages.buffer import window
from jaxrl.stages.critics import TwinCritics, box
from jaxrl.types import Memory, Metrics, Params
from jaxrl.utils import masked_mean, toward


class TD3(TwinCritics):
    """TD3 (Fujimoto et al. 2018). Its memory is the target actor and critics.

    They move with the policy, as the agent's `policy_delay` has it. All noise is in units in which
    an action's bounds are ±1.
    """

    noise: float = setting(0.1, 1e-6, help="the deviation of the actions while training")
    random_steps: float = setting(2000.0, 0, help="the first steps, in which the noise is 1")
    smoothing: float = setting(0.2, 0, help="the deviation of the target's action")
    smoothing_clip: float = setting(0.5, 0, help="the most that smoothing moves an action")

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        critics = self.new_critics(ctx, batch)
        return critics, {"actor": ctx.policy_params, "critics": critics}

    def act(self, ctx: Context, dist: Distribution, action: Array) -> Distribution:
        if not isinstance(dist, Normal):
            raise InputError(
                "TD3 needs a network that gives a Normal, such as a deterministic Actor"
            )
        noise = jnp.where(ctx.env_steps < self.random_steps, 1, self.noise)
        return Normal(dist.mean, box(ctx).radius * noise)

    def precompute(self, ctx: Context, batch: Batch) -> Array:
        noise = self.smoothing * jax.random.normal(ctx.key, batch.action.shape)
        return jnp.clip(noise, -self.smoothing_clip, self.smoothing_clip)

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        reward, discount, later = window(self, batch)
        following = box(ctx).shrink(ctx.apply(ctx.memory["actor"], later).dist.mode())
        following = jnp.clip(following + ctx.precomputed, -1, 1)
        first, second = self.values(ctx, ctx.memory["critics"], later, following)
        targets = reward + discount * jnp.minimum(first, second)
        loss, metrics = self.critic_loss(ctx, ctx.params, batch, targets)
        if not ctx.trains_policy:
            return loss, metrics

        judge = jax.tree.map(lambda x: jax.lax.stop_gradient(x[0]), ctx.params)
        value = self.value(ctx, judge, batch.obs, box(ctx).shrink(out.dist.mode()))
        policy_loss = -masked_mean(value, batch.valid)
        return loss + policy_loss, metrics | {"policy_loss": policy_loss}

    def after_step(self, ctx: Context) -> Memory:
        if not ctx.trains_policy:
            return ctx.memory
        present = {"actor": ctx.policy_params, "critics": ctx.params}
        return toward(ctx.memory, present, self.tau)
