"""The agent that draws pulses: a recurrent Gaussian policy, trained by PPO."""

import math

import jax.numpy as jnp
import optax
from flax import linen as nn
from jax import Array

from jaxrl import PPO, Agent, Batch, Context, Stage
from jaxrl.distributions import Normal
from jaxrl.envs.pulse import Problem, Pulse
from jaxrl.experiments.rf.config import RfGenerate
from jaxrl.networks import MLP, Output
from jaxrl.networks.mlp import dense
from jaxrl.networks.recurrent import GRU
from jaxrl.types import Memory, Metrics


class Designer(nn.Module):
    """A GRU, ReLU layers, and heads for the log of the amplitude, the phase and the value."""

    gru: int
    hidden: tuple[int, ...]
    deviations: tuple[float, float]

    @nn.nowrap
    def initial_carry(self, size: int) -> Array:
        return jnp.zeros((size, self.gru))

    @nn.compact
    def __call__(
        self, carry: Array, obs: Array, first: Array, train: bool = False
    ) -> tuple[Array, Output]:
        carries = GRU(self.gru)(carry, obs, first)
        features = MLP(self.hidden, "relu")(carries) if self.hidden else carries
        amplitude, phase, value = jnp.unstack(dense(3, 0.1)(features), axis=-1)
        mean = jnp.stack([jnp.exp(amplitude), phase], axis=-1)
        std = jnp.broadcast_to(jnp.array(self.deviations), mean.shape)
        return carries, Output(Normal(mean, std), value, features)


class Episodes(Stage):
    """Hands each episode to the host, as a metric: its clipped actions, reward and figures."""

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        ending = {"reward": batch.reward[-1], "figures": batch.info["figures"][-1]}
        return ctx.memory, batch, {"actions": batch.next_obs.swapaxes(0, 1), **ending}


def make(problem: Problem, config: RfGenerate) -> Agent:
    """Returns the agent. A rollout is one whole episode in each environment."""
    chosen = config.chosen()
    env = Pulse(problem, chosen["el"])
    params = env.default_params.replace(amplitude_unit=chosen["amp"], phase_unit=chosen["ph"])
    deviations = (
        config.amp_std * env.peak_action(params),
        config.ph_std * 2 * math.pi / chosen["ph"],
    )
    ppo = PPO(clip=config.eps, value_weight=config.w_v, entropy_weight=0.0, min_spread=0.0)
    agent = Agent(
        env,
        params,
        Designer(chosen["hss"], chosen["v_hs"], deviations),
        (Episodes(), ppo),
        num_envs=chosen["batch"],
        num_steps=env.length,
        normalize_obs=False,
        normalize_reward=False,
        stagger=False,
        gamma=config.gamma,
        lam=chosen["lmbda"],
        value_lam=1.0,
        epochs=config.epochs,
        minibatches=math.ceil(chosen["batch"] * env.length / (config.mb or math.inf)) or 1,
        learning_rate=chosen["lr"],
        rate_floor=1.0,
        max_grad_norm=config.grad,
        target_kl=config.kl,
    )
    if config.preset == "paper":
        return agent.replace(optimizer=optax.adam, crosses_kl=True)
    return agent
