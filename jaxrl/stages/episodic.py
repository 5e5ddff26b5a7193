"""Bonuses for what is new in this episode. Each learns its features as the ICM does."""

import jax.numpy as jnp
from jax import Array

from jaxrl import bonuses
from jaxrl.bonuses import Episodes
from jaxrl.core.normalization import Moments
from jaxrl.core.stage import Context
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.stages.curiosity import ICM, Kept
from jaxrl.types import Memory, Params

STEPS = 512


def no_visits(steps: int, batch: Batch) -> Episodes:
    return Episodes.empty(steps, bonuses.fingerprint(batch.obs))


def count_visits(seen: Episodes, batch: Batch) -> tuple[Episodes, Array]:
    codes = map(bonuses.fingerprint, (batch.obs, batch.next_obs))
    return bonuses.visits(seen, next(codes), next(codes), batch.first, where=batch.valid)


class Episodic(ICM):
    """A subclass gives `blank` and `measure`. With `beta` 0, only the inverse model shapes φ."""

    def blank(self, features: Array, batch: Batch) -> Memory:
        """Returns what it remembers at the start, given features `[T, B, F]`."""
        raise NotImplementedError

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        params, _ = super().init(ctx, batch)
        return params, Kept.new(self.blank(self.features(ctx, params, batch)[0], batch))

    def features(self, ctx: Context, params: Params, batch: Batch) -> list:
        """Returns φ before each step, and after it."""
        own = {kind: x["features"] for kind, x in params.items() if "features" in x}
        encoder = ctx.encoder_for(self.encoder)
        return [encoder.apply(own, ctx.inputs(x), False) for x in (batch.obs, batch.next_obs)]


class E3B(Episodic):
    """Pays for features outside the ellipse of the episode's earlier ones (Henaff et al. 2022)."""

    beta: float = setting(0.0, 0, 1)
    ridge: float = setting(0.1, 1e-6, help="λ, the size of a new episode's ellipse")

    def blank(self, features: Array, batch: Batch) -> Array:
        return jnp.zeros((*features.shape[1:], features.shape[-1]), jnp.float32)

    def measure(self, ctx: Context, batch: Batch) -> tuple[Memory, Array, Moments]:
        before, after = self.features(ctx, ctx.params, batch)
        found = bonuses.e3b(
            ctx.memory.own, before, after, batch.first, self.ridge, where=batch.valid
        )
        return ctx.memory.after(*found, batch)


class RIDE(Episodic):
    """Pays for a step's change of the features, and less for each visit that the episode has paid
    to the same observation (Raileanu and Rocktäschel 2020)."""

    steps: int = setting(STEPS, 1, static=True, help="an episode's steps that are remembered")

    def blank(self, features: Array, batch: Batch) -> Episodes:
        return no_visits(self.steps, batch)

    def measure(self, ctx: Context, batch: Batch) -> tuple[Memory, Array, Moments]:
        seen, visits = count_visits(ctx.memory.own, batch)
        before, after = self.features(ctx, ctx.params, batch)
        return ctx.memory.after(seen, bonuses.ride(before, after, visits), batch)


class Counts(Episodic):
    """Pays less, the more of the episode's features lie close by: NGU's pseudo-counts (Badia et al.
    2020)."""

    beta: float = setting(0.0, 0, 1)
    steps: int = setting(STEPS, 64, static=True, help="an episode's steps that are remembered")
    k: int = setting(10, 1, 64, static=True, help="how many of the nearest steps count")
    epsilon: float = setting(1e-4, 1e-9, help="the kernel's width, in their usual squared distance")

    def blank(self, features: Array, batch: Batch) -> tuple[Episodes, Moments]:
        return Episodes.empty(self.steps, features), Moments.empty()

    def measure(self, ctx: Context, batch: Batch) -> tuple[Memory, Array, Moments]:
        (seen, usual), (before, after) = ctx.memory.own, self.features(ctx, ctx.params, batch)
        seen, squares = bonuses.neighbours(
            seen, before, after, batch.first, self.k, where=batch.valid
        )
        usual = usual.add(squares.mean(-1, where=jnp.isfinite(squares)), batch.valid)
        found = bonuses.pseudo_counts(squares, usual.mean, self.epsilon)
        return ctx.memory.after((seen, usual), found, batch)
