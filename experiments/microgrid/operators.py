"""The agent that runs the microgrid: its encoder, its stages and its settings."""

import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl import PPO, Agent, Replay, envs
from jaxrl.envs.microgrid import Microgrid, Params
from jaxrl.envs.microgrid.model import NUM_ACTIONS
from jaxrl.envs.series import HOURS
from jaxrl.experiments.microgrid import a3cpp
from jaxrl.experiments.microgrid.config import MicrogridPlan, MicrogridTrain
from jaxrl.experiments.microgrid.days import Days
from jaxrl.experiments.microgrid.lumped import Lumped
from jaxrl.experiments.microgrid.priced import Priced, Shaped
from jaxrl.experiments.runs import agents
from jaxrl.networks import MLP, ActorCritic
from jaxrl.presets import with_curiosity


class Pooled(MLP):
    """An MLP on the mean and the spread of the houses' warmth, the grid's state and the hour."""

    houses: int = struct.field(default=100, metadata={"setting": False})

    @nn.compact
    def __call__(self, obs: Array, train: bool = False) -> Array:
        houses, grid = jnp.split(obs, [self.houses], axis=-1)
        pooled = [houses.mean(-1, keepdims=True), houses.std(-1, keepdims=True)]
        return super().__call__(jnp.concatenate([*pooled, grid], axis=-1), train)


def make(env: Microgrid, env_params: Params, record: agents.Record) -> Agent:
    """Returns the operator."""
    ppo = _priced if env_params.accounts else _ppo
    made = (a3cpp.make if record["algo"] == "a3c++" else ppo)(env, env_params)
    return with_curiosity(made, record.get("curiosity", False))


def _ppo(env: Microgrid, env_params: Params) -> Agent:
    """Its settings were chosen on days other than 50-59."""
    return Agent(
        env,
        env_params,
        ActorCritic(NUM_ACTIONS, encoder=Pooled(houses=env.houses)),
        (Days(env.series.days), PPO(entropy_weight=0.03)),
        num_envs=256,
        num_steps=HOURS,
        stagger=False,
        gamma=1.0,
        lam=1.0,
        epochs=3,
        minibatches=4,
        learning_rate=1e-2,
    )


def _priced(env: Microgrid, env_params: Params) -> Agent:
    """Its settings were chosen without every fifth week."""
    grid = Lumped(env.houses, env.loads, env_params.replace(series=None, days=None))
    return Agent(
        env,
        env_params,
        Priced(NUM_ACTIONS, encoder=MLP((32, 32)), grid=grid),
        (Shaped(grid), Days(env.series.days, memory=0.98), PPO(entropy_weight=0.05)),
        num_envs=64,
        num_steps=7 * HOURS,
        stagger=False,
        normalize_obs=False,
        gamma=0.995,
        lam=0.95,
        epochs=2,
        minibatches=8,
        learning_rate=1e-2,
    )


def settings() -> dict[type, dict[str, tuple[object, str]]]:
    """Returns what `--help` lists: the settings of both operators, and of the grid."""
    ppo = make(*envs.make("Microgrid"), {"algo": "ppo"})
    voting = make(*envs.make("Microgrid", preset="paper"), {"algo": "a3c++"})
    listed = agents.described(ppo, voting, ppo.replace(stages=(Replay(),)), env="Microgrid")
    grid = {name: x for name, x in listed.items() if name.startswith("env.")}
    return {MicrogridTrain: listed | agents.SHORTHANDS, MicrogridPlan: grid}
