"""`python -m benchmarks.rulesets`: RL² on XLand rulesets that are small enough for a CPU.

A room of 3 × 3 has a ball and a square, of any of ten colours. The hidden goal is to hold one.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import xminigrid
from xminigrid.benchmarks import Benchmark

import jaxrl
from jaxrl.envs.adapters import Trials, XLand

HOLD, BALL, SQUARE = 1, 3, 4
SETTINGS = {
    "network.shared": True,
    "network.encoder.activation": "relu",
    "num_envs": 128,
    "num_steps": 24,
    "epochs": 2,
    "minibatches": 8,
    "learning_rate": 3e-3,
    "gamma": 0.95,
    "lam": 0.8,
}


def rulesets() -> Benchmark:
    """Returns all 200, shuffled, so that the tenth that is held back is a fair sample."""
    choices = list(itertools.product(range(1, 11), range(1, 11), range(2)))
    rows = np.random.default_rng(0).permutation(choices)
    tiles = np.array([[[BALL, a], [SQUARE, b]] for a, b, _ in rows])
    goals = [[HOLD, *own[row[2]], 0, 0] for own, row in zip(tiles, rows, strict=True)]
    arrays = goals, np.zeros((len(rows), 1, 7)), tiles, np.ones(len(rows))
    return Benchmark(*(jnp.asarray(np.array(x, np.uint8)) for x in arrays))


if __name__ == "__main__":
    world = xminigrid.make("XLand-MiniGrid-R1-9x9", height=5, width=5, max_steps=10)
    env = Trials(XLand(*world, rulesets()), 4)
    agent = jaxrl.make_agent(env, env.default_params, recurrent=True).set(SETTINGS)
    for seed in range(24, 28):
        found = agent.play(agent.fit(jax.random.key(seed), 6e6), jax.random.key(99), 2048)
        print(seed, {name: round(float(x.mean()), 3) for name, x in found.items()}, flush=True)
