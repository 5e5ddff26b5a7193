"""Our returns and losses, in your own training loop with your own network."""

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn

from jaxrl import envs, losses, returns, rollout
from jaxrl.distributions import Categorical


class Network(nn.Module):
    @nn.compact
    def __call__(self, obs):
        logits = nn.Dense(2)(nn.tanh(nn.Dense(32)(obs)))
        return Categorical(logits), nn.Dense(1)(nn.tanh(nn.Dense(32)(obs)))[..., 0]


env, env_params = envs.make("CartPole-v1")
network, optimizer = Network(), optax.adam(1e-2)


def policy_of(params):
    def policy(key, carry, obs, first):
        dist, value = network.apply(params, obs)
        action = dist.sample(key)
        return carry, action, dist.log_prob(action), value

    return policy


def loss(params, batch):
    dist, values = network.apply(params, batch.obs)
    _, next_values = network.apply(params, batch.next_obs)
    flags = batch.terminated, batch.truncated
    advantages, targets = returns.gae(0.1 * batch.reward, values, next_values, *flags, 0.98, 0.9)
    policy = losses.policy_gradient(dist.log_prob(batch.action), returns.standardize(advantages))
    return policy + 0.5 * losses.value(values, targets) + 0.01 * losses.entropy(dist.entropy())


def update(loop, key):
    params, opt_state, playing = loop
    playing, batch = rollout.collect(env, env_params, policy_of(params), key, playing, 32)
    changes, opt_state = optimizer.update(jax.grad(loss)(params, batch), opt_state)
    return (optax.apply_updates(params, changes), opt_state, playing), None


@jax.jit
def train_and_score(key):
    keys = jax.random.split(key, 4)
    params = network.init(keys[0], jnp.zeros(4))
    loop = params, optimizer.init(params), rollout.start(env, env_params, keys[1], 32)
    (params, _, _), _ = jax.lax.scan(update, loop, jax.random.split(keys[2], 150))
    return rollout.evaluate(env, env_params, policy_of(params), keys[3], 64).mean()


print("mean return", train_and_score(jax.random.key(0)))
