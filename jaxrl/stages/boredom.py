"""A stage that ends training once an episode was no longer interesting."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.core.stage import Context, Stage
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.types import Memory, Metrics, Params
from jaxrl.utils import select


class Totals(struct.PyTreeNode):
    """Of the episodes that were counted."""

    episodes: Array
    steps: Array
    bored: Array
    over: Array  # bored, or out of steps


class Episode(struct.PyTreeNode):
    """One that is under way."""

    steps: Array
    interest: Array  # its intrinsic reward so far
    limit: Array  # what was left of the budget when it began


class Boredom(Stage):
    """Stops after an episode with `gain` × its intrinsic reward + noise ≤ `threshold`, or once the
    episodes' steps total `budget` (Nagashima, Morita and Takeuchi 2024).

    It follows a curiosity stage; without one, only the budget stops it. The environments are taken
    in order, as workers that take turns. An episode is cut at what was left of the budget when it
    began, and those under way at the stop are dropped. `info["counted"]` marks the steps before
    the stop, and `info["totalled"]` those that end a counted episode.
    """

    gain: float = setting(500.0, 0, help="the factor on an episode's summed bonus")
    threshold: float = setting(5.0, help="that product, with noise, is boring up to this")
    noise: float = setting(0.5, 0, help="the scale of that logistic noise")
    budget: int = setting(3130, 1, unit="steps", help="the most that all episodes may take")

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        zeros, no = jnp.zeros(batch.valid.shape[1], int), jnp.array(False)
        totals = Totals(zeros[0], zeros[0], no, no)
        return (), (totals, Episode(zeros, zeros.astype(float), zeros + self.budget))

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        intrinsic = batch.info.get("intrinsic", jnp.full_like(batch.reward, jnp.inf))
        intrinsic = jnp.where(batch.done & ~batch.finished, jnp.inf, intrinsic)  # a cut is not dull
        noise = self.noise * jax.random.logistic(ctx.key, batch.reward.shape)

        def turn(totals: Totals, worker: tuple) -> tuple[Totals, tuple]:
            episode, steps = worker
            marks: tuple[Array, Array]
            (totals, episode), marks = jax.lax.scan(self._count, (totals, episode), steps)
            return totals, (episode, marks)

        totals, episodes = ctx.memory
        steps = [x.T for x in (batch.valid, batch.done, intrinsic, noise)]
        totals, (episodes, (counted, totalled)) = jax.lax.scan(turn, totals, (episodes, steps))
        info = {**batch.info, "counted": counted.T, "totalled": totalled.T}
        return (totals, episodes), batch.replace(info=info), {}

    def stop(self, ctx: Context) -> Array:
        return ctx.memory[0].over

    def _count(self, before: tuple[Totals, Episode], step: list[Array]) -> tuple:
        (totals, episode), (valid, done, intrinsic, noise) = before, step
        episode = episode.replace(steps=episode.steps + 1, interest=episode.interest + intrinsic)
        steps = totals.steps + episode.steps
        bored = self.gain * episode.interest + noise <= self.threshold
        closed = (
            Totals(totals.episodes + 1, steps, bored, bored | (steps >= self.budget)),
            Episode(jnp.zeros_like(steps), jnp.zeros(()), self.budget - steps),
        )
        counted = valid & ~totals.over
        ends = counted & (done | (episode.steps >= episode.limit))
        return select(ends, closed, select(counted, (totals, episode), before)), (counted, ends)
