"""Your own gymnax environment and Flax network in an Agent."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from gymnax.environments import environment, spaces

import jaxrl
from jaxrl.distributions import Categorical
from jaxrl.networks import Output


@struct.dataclass
class State:
    time: jax.Array
    place: jax.Array


@struct.dataclass
class Params:
    max_steps_in_episode: int = 12
    step_cost: float = 0.01


class Corridor(environment.Environment):
    """Begins up to 5 steps to either side of a goal, which pays 1."""

    default_params = Params()

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (1,))

    def reset_env(self, key, params):
        place = jax.random.choice(key, jnp.array([-5.0, -3.0, 3.0, 5.0]))
        return place[None], State(jnp.int32(0), place)

    def step_env(self, key, state, action, params):
        state = State(state.time + 1, state.place + 2 * action - 1)
        arrived = state.place == 0
        return state.place[None], state, arrived - params.step_cost, arrived, {}


class Network(nn.Module):
    """Its arrays are [T, B, ...]. It has no memory, so its carry is ()."""

    @nn.compact
    def __call__(self, carry, obs, first, train):
        features = nn.relu(nn.Dense(16)(obs))
        value = nn.Dense(1)(features)[..., 0]
        return (), Output(Categorical(nn.Dense(2)(features)), value, features)


agent = jaxrl.Agent(
    Corridor(), Params(), Network(), (jaxrl.PPO(),), num_envs=16, learning_rate=1e-2
)
rows = []
state = agent.fit(jax.random.key(0), 10_000, log=rows.append)  # or log=wandb.log
print("training return", rows[0]["return"], "to", rows[-1]["return"])
print("mean return", agent.evaluate(state, jax.random.key(1)).mean())
