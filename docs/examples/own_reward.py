"""A new intrinsic reward as a stage, swept over its scale."""

import jax
import jax.numpy as jnp

import jaxrl


class Novelty(jaxrl.Stage):
    """Pays for straying from the usual observation."""

    scale: float = 0.1

    def init(self, ctx, batch):
        return (), jnp.zeros(batch.obs.shape[2:])  # no weights; the memory is a running mean

    def process(self, ctx, batch):
        bonus = self.scale * jnp.linalg.norm(batch.next_obs - ctx.memory, axis=-1)
        centre = 0.9 * ctx.memory + 0.1 * batch.obs.mean((0, 1))
        return centre, batch.replace(reward=batch.reward + bonus), {"bonus": bonus.mean()}


agent = jaxrl.make_agent(*jaxrl.envs.make("CartPole-v1")).set({"num_envs": 16})
agent = agent.replace(stages=(*agent.stages, Novelty()))
runs = agent.sweep(jax.random.key(0), steps=20_000, seeds=2, grid={"novelty.scale": [0.0, 0.1]})
for row, seed, (one, state) in zip(runs.rows, runs.seeds, runs, strict=True):
    print(row, "seed", seed, "mean return", one.evaluate(state, jax.random.key(1)).mean())
