"""Population-based training (Jaderberg et al. 2017) of the learning rate, in one program."""

import jax
import jax.numpy as jnp

import jaxrl

SIZE, ROUNDS, UPDATES = 8, 10, 10
agent = jaxrl.make_agent(*jaxrl.envs.make("CartPole-v1")).set({"num_envs": 16})


@jax.vmap
def train(rate, state, key):
    one = agent.set({"learning_rate": rate})
    state, _ = one.train(state, UPDATES)
    return state, one.evaluate(state, key, 16).mean()


@jax.jit
def generation(rates, states, key):
    """Trains all; then the worse half copies the better half, at a rate that is half or double."""
    states, scores = train(rates, states, jax.random.split(key, SIZE))
    parents = jnp.tile(jnp.argsort(-scores)[: SIZE // 2], 2)
    change = jax.random.choice(jax.random.fold_in(key, SIZE), jnp.array([0.5, 2.0]), (SIZE,))
    copies = jax.tree.map(lambda x: x[parents], states)
    copies = copies.replace(key=states.key)  # or a copy would have its parent's luck
    return rates[parents] * change.at[: SIZE // 2].set(1), copies, scores.max()


rates = jnp.geomspace(1e-6, 1e-4, SIZE)  # all too low
states = jax.vmap(agent.init)(jax.random.split(jax.random.key(0), SIZE))
for key in jax.random.split(jax.random.key(1), ROUNDS):
    rates, states, best = generation(rates, states, key)
    print(f"best score {best:.0f} at rate {rates[0]:.1e}")
winner = jax.tree.map(lambda x: x[0], states)
print("mean return", agent.evaluate(winner, jax.random.key(2)).mean())
