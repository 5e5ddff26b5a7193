"""CrossQ (Bhatt et al. 2024): jaxrl train Pendulum-v1 --agent crossq.py:make --steps 1e5"""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

import jaxrl
from jaxrl import losses
from jaxrl.networks import MLP, Critic
from jaxrl.utils import masked_mean

CRITIC = Critic(MLP(activation="relu", norm="batch"))


class CrossQ(jaxrl.Stage):
    """SAC with no target network. Its memory is the two critics' batch statistics."""

    def init(self, ctx, batch):
        init = jax.vmap(CRITIC.init, (0, None, None))
        both = init(jax.random.split(ctx.key), ctx.inputs(batch.obs), batch.action)
        return {"critics": both["params"], "log_temperature": jnp.log(0.1)}, both["batch_stats"]

    def loss(self, ctx, batch, out):
        critics, log_temperature = ctx.params["critics"], ctx.params["log_temperature"]
        temperature, later = stop_gradient(jnp.exp(log_temperature)), batch.info["n_step_obs"]
        noise = jax.random.normal(ctx.key, (2, *batch.action.shape))

        def values(critics, obs, action, train):
            def one(own):
                inputs = ctx.inputs(obs), ctx.action_range.shrink(action)
                return CRITIC.apply(own, *inputs, train, mutable="batch_stats")

            q, moved = jax.vmap(one)({"params": critics, "batch_stats": ctx.memory})
            return q + ctx.value_level, moved["batch_stats"]

        # Both halves go through the critics as one batch, so BatchNorm treats them alike.
        following = stop_gradient(ctx.apply(ctx.policy_params, later).dist)
        next_action, next_log_prob = following.from_noise(noise[0])
        halves = jnp.vstack([batch.obs, later]), jnp.vstack([batch.action, next_action])
        q, statistics = values(critics, *halves, True)
        now, after = jnp.split(q, 2, axis=1)
        soft = after.min(0) - temperature * next_log_prob
        target = batch.info["n_step_reward"] + batch.info["n_step_discount"] * soft
        loss = sum(losses.value(x, target, where=batch.valid) for x in now) / 2

        action, log_prob = out.dist.from_noise(noise[1])
        value = values(stop_gradient(critics), batch.obs, action, False)[0].min(0)
        entropy = -log_prob - jnp.log(ctx.action_range.radius).sum()  # of an action within ±1
        excess = stop_gradient(entropy + batch.action.shape[-1])
        own = log_temperature * excess + temperature * log_prob - value
        return loss + masked_mean(own, batch.valid), {"value_loss": loss}, statistics


def make(env, env_params):
    return jaxrl.make_agent(env, env_params, "sac").replace(stages=(CrossQ(), jaxrl.Buffer()))
