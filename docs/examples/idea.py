"""A new method as a stage, and the function that gives it to the commands."""

import jax.numpy as jnp

import jaxrl


class Stray(jaxrl.Stage):
    """Pays for observations that lie far from the usual ones, and less as training goes."""

    scale: float = jaxrl.setting(0.01, 0, help="the bonus for a squared deviation")

    def process(self, ctx, batch):
        distance = jnp.square(ctx.inputs(batch.next_obs)).mean(-1)  # the inputs are standardized
        bonus = self.scale * (1 - ctx.progress) * distance
        return ctx.memory, batch.replace(reward=batch.reward + bonus), {"bonus": bonus.mean()}


def stray(env, env_params):
    agent = jaxrl.make_agent(env, env_params, "ppo")
    return agent.replace(stages=(*agent.stages, Stray()))
