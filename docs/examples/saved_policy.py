"""A trained policy, in a fresh process, on plain arrays. It plays Gymnasium's own CartPole.

jaxrl train CartPole-v1 --steps 1e5 --out runs/pole
python saved_policy.py runs/pole
"""

import sys

import gymnasium
import jax
import numpy as np

from jaxrl.experiments import saved

agent, state = saved.load(sys.argv[1])
policy = jax.jit(agent.policy(state))  # it takes raw observations, [B, ...]
key, carry = jax.random.key(0), agent.initial_carry(1)

env = gymnasium.make("CartPole-v1")
obs, _ = env.reset(seed=0)
total, done = 0.0, False
while not done:
    carry, action, _, _ = policy(key, carry, obs[None], np.array([total == 0]))
    obs, reward, terminated, truncated, _ = env.step(int(action[0]))
    total, done = total + reward, terminated or truncated
print("return", total)
