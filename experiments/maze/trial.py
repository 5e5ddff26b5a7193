"""One trial: the curious agent of Nagashima, Morita and Takeuchi (2024), and its result."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl import ICM, Agent, Batch, Boredom, Context, Stage, State, losses, setting
from jaxrl.envs.maze import Maze
from jaxrl.envs.maze.environment import Walk
from jaxrl.experiments.maze.config import MazeStudy
from jaxrl.experiments.maze.networks import Features, LinearDynamics, Walker
from jaxrl.experiments.runs import agents
from jaxrl.networks import Output
from jaxrl.types import Memory, Metrics, Params


@dataclasses.dataclass(frozen=True)
class Adam:
    b1: float = setting(0.9, 0, 0.999999, help="Adam's β₁")
    b2: float = setting(0.99, 0, 0.999999, help="Adam's β₂")

    def __call__(self, rate: float | Array) -> optax.GradientTransformation:
        return optax.adam(rate, self.b1, self.b2)


class Loss(Stage):
    """The actor-critic loss with the policy's terms summed over a rollout, not averaged."""

    value_weight: float = setting(1.0, 0, help="the weight of the squared value error")
    entropy_weight: float = setting(0.01, 0, help="the weight of the entropy bonus")

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        log_prob, valid = out.dist.log_prob(batch.action), batch.valid
        policy = losses.policy_gradient(log_prob, batch.advantage, where=valid)
        policy += self.entropy_weight * losses.entropy(out.dist.entropy(), where=valid)
        value = losses.value(out.value, batch.target, where=valid)
        return valid.sum() * policy + self.value_weight * value, {}


class LinearICM(ICM):
    """The ICM of the tutorial that the authors' code extends."""

    name = "icm"

    def network(self) -> nn.Module:
        return LinearDynamics(self.encoder, self.width, self.detach_target)


class Tally(struct.PyTreeNode):
    under_way: Array  # [workers, corners]: the arrivals in each worker's round
    arrivals: Array  # [corners], in all the counted rounds
    last: Array  # [corners], in the last of them
    goals: Array
    turns: Array  # the rollouts of single workers


class Visits(Stage):
    """Counts the arrivals at each corner, and the goals, in the rounds that `Boredom` counts."""

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        zeros = jnp.zeros(batch.obs.shape[1:], int)
        return (), Tally(zeros, zeros[0], zeros[0], zeros[0, 0], zeros[0, 0])

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        tally, info = ctx.memory, batch.info
        arrived = jax.nn.one_hot(info["corner"], tally.last.size, dtype=int)
        rounds = tally.under_way + (arrived * (info["moved"] & info["counted"])[..., None]).sum(0)
        ended = info["totalled"].any(0)  # workers pause, so each ends one round at the most
        latest = len(ended) - 1 - jnp.argmax(ended[::-1])
        tally = Tally(
            under_way=jnp.where(ended[:, None], 0, rounds),
            arrivals=tally.arrivals + jnp.where(ended[:, None], rounds, 0).sum(0),
            last=jnp.where(ended.any(), rounds[latest], tally.last),
            goals=tally.goals + (info["totalled"] & batch.terminated).sum(),
            turns=tally.turns + info["counted"].any(0).sum(),
        )
        return tally, batch, {}


def make(env: Walk, curiosity: bool, settings: Mapping[str, object]) -> Agent:
    """Returns the agent. Each environment is a worker, and each minibatch its rollout."""
    icm = LinearICM(
        fade=0.0,
        learning_rate=1e-4,
        normalize=False,
        detach_target=False,
        encoder=Features(),
        width=256,
    )
    agent = Agent(
        env,
        env.params_for(env.layouts[:1]),
        Walker(),
        (Loss(), icm, Boredom(), Visits()) if curiosity else (Loss(), Boredom(), Visits()),
        Adam(),
        num_envs=3,
        num_steps=20,
        pause=True,
        normalize_obs=False,
        normalize_reward=False,
        lam=1.0,
        epochs=1,
        stale=True,
        learning_rate=1e-4,
        rate_floor=1.0,
        max_grad_norm=40.0,
    ).set(settings)
    return agent if "minibatches" in settings else agent.replace(minibatches=agent.num_envs)


def settings() -> dict[type, dict[str, tuple[object, str]]]:
    """Returns what `--help` lists."""
    return {MazeStudy: agents.described(make(Maze(), True, {}))}


def result(as_published: Array, agent: Agent, state: State, seed: Array) -> dict[str, Array]:
    """Returns a finished trial's counts, its `visits` to each corner, and their `entropy`."""
    (totals, _), tally = state.memory["boredom"], state.memory["visits"]
    visits = tally.arrivals.at[agent.env_params.start[0]].add(totals.episodes)
    # The original counts one more round, of no steps, unless boredom was what ended the trial.
    empty_round = as_published & ~totals.bored
    counted = jnp.where(as_published, tally.last * ~empty_round, visits)
    return {
        "round": totals.episodes + empty_round,
        "steps": totals.steps,
        "goal_num": tally.goals,
        "entropy": entropy(counted),
        "turns": tally.turns,
        "diverged": state.diverged,
        "visits": visits,
    }


def entropy(visits: Array) -> Array:
    """Returns −Σ p·ln p over the corners' shares of the visits, and 0 if there are none."""
    return jax.scipy.special.entr(visits / jnp.maximum(visits.sum(), 1)).sum()
