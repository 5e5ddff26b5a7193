"""RL² (Duan et al. 2016): a recurrent agent learns to explore bandits that it has never seen."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

import jaxrl
from jaxrl.envs.adapters import Trials

ARMS, PULLS = 5, 10


@struct.dataclass
class Chances(environment.EnvParams):
    chances: jax.Array = None


class Bandit(environment.Environment):
    """An episode is one pull of an arm, which pays 1 by its chance."""

    def action_space(self, params):
        return spaces.Discrete(ARMS)

    def with_task(self, key, params):
        return params.replace(chances=jax.random.uniform(key, (ARMS,)))

    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(jnp.int32(0))

    def step_env(self, key, state, action, params):
        paid = jax.random.bernoulli(key, params.chances[action])
        return jnp.zeros(1), state, 1.0 * paid, True, {}


def thompson(trials=100_000):
    """Returns the mean return of Thompson sampling, with the true prior."""
    generator, rows = np.random.default_rng(0), np.arange(trials)
    chances, counts = generator.random((trials, ARMS)), np.ones((2, trials, ARMS))
    for _ in range(PULLS):
        arm = generator.beta(counts[1], counts[0]).argmax(1)
        counts[1 * (generator.random(trials) < chances[rows, arm]), rows, arm] += 1
    return counts[1].sum(1).mean() - ARMS


agent = jaxrl.make_agent(Trials(Bandit(), PULLS), Chances(), recurrent=True)
agent = agent.set({"num_steps": PULLS, "stagger": False, "network.shared": True, "lam": 0.5})
if __name__ == "__main__":
    state = agent.fit(jax.random.key(0), 500_000)
    learned = agent.evaluate(state, jax.random.key(1), episodes=10_000).mean()
    print(f"RL² earns {learned:.2f}, Thompson sampling {thompson():.2f}, and chance {PULLS / 2}")
