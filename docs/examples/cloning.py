"""Behaviour cloning, as a stage that swaps each rollout for stored steps.

python cloning.py                    # writes episodes.npz, from an agent that it trains
jaxrl train CartPole-v1 --agent cloning.py:make --steps 2e4 --out runs/clone
jaxrl train CartPole-v1 --algo ppo --from runs/clone
"""

import jax
import numpy as np

import jaxrl
from jaxrl.utils import masked_mean


class Cloning(jaxrl.Stage):
    """Raises the likelihood of stored actions. The rollouts only show how well that plays."""

    obs: jax.Array  # [N, ...], raw
    action: jax.Array  # [N, ...]
    batch_size: int = jaxrl.setting(256, 1, static=True, help="steps in each minibatch")

    def sample_batch(self, ctx, batch):
        shape = 1, ctx.minibatches * self.batch_size
        at = jax.random.randint(ctx.key, shape, 0, len(self.obs))
        blank = jax.tree.map(lambda x: x[:1, :1].repeat(shape[1], axis=1), batch)
        obs, action = (jax.numpy.asarray(x)[at] for x in (self.obs, self.action))
        return (), blank.replace(obs=obs, action=action, valid=at >= 0)

    def loss(self, ctx, batch, out):
        loss = -masked_mean(out.dist.log_prob(batch.action), batch.valid)
        return loss, {"loss": loss}


def make(env, env_params):
    with np.load("episodes.npz") as file:
        stage = Cloning(file["obs"], file["action"])
    agent = jaxrl.make_agent(env, env_params).replace(stages=(stage,))
    return agent.set({"num_envs": 16, "num_steps": 8, "epochs": 1})


def record(agent, state, key, episodes=8, steps=500):
    """Writes that many steps of each of a trained agent's episodes to episodes.npz."""
    world, (start_key, key) = (agent.env, agent.env_params), jax.random.split(key)
    envs = jaxrl.rollout.start(*world, start_key, episodes)
    _, batch = jaxrl.rollout.collect(*world, agent.policy(state, greedy=False), key, envs, steps)
    np.savez("episodes.npz", obs=np.vstack(batch.obs), action=np.concatenate(batch.action))


if __name__ == "__main__":
    teacher = jaxrl.make_agent(*jaxrl.envs.make("CartPole-v1"))
    record(teacher, teacher.fit(jax.random.key(0), 200_000), jax.random.key(1))
