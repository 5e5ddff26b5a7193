"""PPO-Lagrangian (Ray et al. 2019): a second reward stream, with its own critic and discount."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from gymnax.environments import environment, spaces

import jaxrl
from jaxrl import losses, returns

CRITIC = nn.Sequential([nn.Dense(32), nn.tanh, nn.Dense(1), lambda x: x[..., 0]])


class Lagrangian(jaxrl.Stage):
    """Charges for `info["cost"]`, at a price that rises while its mean is above the limit."""

    limit: float = 0.25  # for a step
    gamma: float = 0.9  # the costs' own
    rate: float = 1.0  # of the price
    damping: float = 50.0  # a proportional term, against swings (Stooke et al. 2020)

    def init(self, ctx, batch):
        return CRITIC.init(ctx.key, ctx.inputs(batch.obs)), jnp.zeros(())

    def process(self, ctx, batch):
        cost = batch.info["cost"].mean(where=batch.valid)
        price = jnp.maximum(ctx.memory + self.rate * (cost - self.limit), 0)
        return price, batch, {"cost": cost, "price": price}

    def estimate(self, ctx, batch):
        costs, ends = batch.info["cost"], (batch.terminated, batch.truncated)
        values = [CRITIC.apply(ctx.params, ctx.inputs(x)) for x in (batch.obs, batch.next_obs)]
        advantage, target = returns.gae(costs, *values, *ends, self.gamma, ctx.lam)
        excess = costs.mean(where=batch.valid) - self.limit
        price = jnp.maximum(ctx.memory + self.damping * excess, 0)
        return batch.replace(
            advantage=(batch.advantage - price * advantage) / (1 + price),
            info=batch.info | {"cost_target": target},
        )

    def loss(self, ctx, batch, out):
        values = CRITIC.apply(ctx.params, ctx.inputs(batch.obs))
        return losses.value(values, batch.info["cost_target"], where=batch.valid), {}


@struct.dataclass
class EngineState(environment.EnvState):
    heat: jax.Array


class Engine(environment.Environment):
    """Throttle pays at once. Its square warms the engine, and heat is the cost."""

    def action_space(self, params):
        return spaces.Box(0.0, 1.0, (1,))

    def reset_env(self, key, params):
        heat = jax.random.uniform(key, (1,), maxval=0.5)
        return heat, EngineState(jnp.int32(0), heat)

    def step_env(self, key, state, action, params):
        heat = 0.8 * state.heat + 0.2 * action**2
        return heat, EngineState(state.time + 1, heat), action[0], False, {"cost": heat[0]}


agent = jaxrl.make_agent(Engine(), environment.EnvParams(max_steps_in_episode=100))
agent = agent.replace(stages=(*agent.stages, Lagrangian()))
rows = []
agent.fit(jax.random.key(0), 600_000, log=rows.append)
# Unlimited, full throttle earns 100. Within the limit, half throttle is the best, and earns 50.
print(f"return {rows[-1]['return']:.1f}, cost {rows[-1]['lagrangian.cost']:.3f} of 0.25 allowed")
