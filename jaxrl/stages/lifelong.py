"""Three more bonuses for what is new in the whole of training. `curiosity` has the ICM and RND."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxrl import bonuses, losses
from jaxrl.core.normalization import Moments
from jaxrl.core.stage import Context
from jaxrl.networks import MLP, Output
from jaxrl.networks.dynamics import Ensemble
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.stages.curiosity import RND, Curiosity, Kept, transitions
from jaxrl.stages.episodic import STEPS, count_visits, no_visits
from jaxrl.types import Memory, Metrics, Obs, Params
from jaxrl.utils import masked_mean, select


class Disagreement(Curiosity):
    """Pays where forward models disagree on a fixed, random encoder's next features (Pathak et al.
    2019). They come to agree on noise, so unlike an error this fades there too."""

    encoder: nn.Module = setting(MLP((64, 32), "elu"), static=True)
    models: int = setting(5, 2, 64, static=True, help="the number of forward models")
    width: int = setting(64, 1, static=True, help="units in each forward model")
    share: float = setting(0.8, 0, 1, help="the share of a minibatch that each model learns from")

    fixed_params = (0,)

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        (obs, action, _), keys = transitions(ctx, batch), jax.random.split(ctx.key)
        features, fixed = ctx.encoder_for(self.encoder).init_with_output(keys[0], obs, False)
        models = Ensemble(self.models, self.width).init(keys[1], features, action)
        return [fixed, models], Moments.empty()

    def error(self, ctx: Context, batch: Batch) -> Array:
        return bonuses.disagreement(self._predict(ctx, batch)[0])

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        predicted, features = self._predict(ctx, batch)
        errors = losses.icm_error(predicted, jnp.broadcast_to(features, predicted.shape))
        chosen = batch.valid & (jax.random.uniform(ctx.key, errors.shape) < self.share)
        return (error := masked_mean(errors, chosen)), {"error": error}

    def _predict(self, ctx: Context, batch: Batch) -> tuple:
        obs, action, next_obs = transitions(ctx, batch)
        encode = partial(ctx.encoder_for(self.encoder).apply, jax.lax.stop_gradient(ctx.params[0]))
        models = Ensemble(self.models, self.width)
        return models.apply(ctx.params[1], encode(obs, False), action), encode(next_obs, False)


class NovelD(RND):
    """Pays for the rise in RND's novelty, once in an episode for each observation (Zhang et al.
    2021). That draws the agent to the edge of what it knows."""

    alpha: float = setting(0.5, 0, help="the share of the last observation's novelty taken off")
    steps: int = setting(STEPS, 1, static=True, help="an episode's steps that are remembered")

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        return super().init(ctx, batch)[0], Kept.new(no_visits(self.steps, batch))

    def measure(self, ctx: Context, batch: Batch) -> tuple[Memory, Array, Moments]:
        seen, visits = count_visits(ctx.memory.own, batch)
        before, after = (
            self.error(ctx, batch.replace(next_obs=x)) for x in (batch.obs, batch.next_obs)
        )
        found = bonuses.noveld(jnp.sqrt(before), jnp.sqrt(after), visits, self.alpha)
        return ctx.memory.after(seen, found, batch)


class RE3(Curiosity):
    """Pays for the distance from earlier observations, in a fixed, random encoder's features (Seo
    et al. 2021). It trains nothing. An even sample of all steps so far stands for them."""

    encoder: nn.Module = setting(MLP((64, 32), "elu"), static=True)
    size: int = setting(1024, 64, static=True, help="observations in the sample")
    # With the paper's 3, all but the rarest observations have so many copies, and earn nothing.
    k: int = setting(16, 1, 64, static=True, help="which nearest neighbour's distance counts")

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        fixed = ctx.encoder_for(self.encoder).init(ctx.key, ctx.inputs(batch.obs), False)
        sample = jax.tree.map(lambda x: jnp.zeros((self.size, *x.shape[2:]), x.dtype), batch.obs)
        return (), Kept.new({"encoder": fixed, "sample": sample, "rollouts": jnp.float32(0)})

    def measure(self, ctx: Context, batch: Batch) -> tuple[Memory, Array, Moments]:
        own, (place_key, step_key) = ctx.memory.own, jax.random.split(ctx.key)
        steps = jax.random.choice(
            step_key, batch.valid.size, (self.size,), p=batch.valid.ravel() * 1.0
        )
        drawn = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[steps], batch.next_obs)
        replaced = jax.random.uniform(place_key, (self.size,)) * (own["rollouts"] + 1) < 1
        own = own | {
            "sample": select(replaced, drawn, own["sample"]),
            "rollouts": own["rollouts"] + 1,
        }

        def encode(obs: Obs) -> Any:
            return ctx.encoder_for(self.encoder).apply(own["encoder"], ctx.inputs(obs), False)

        kept = encode(jax.tree.map(lambda x: x[None], own["sample"]))[0]
        return ctx.memory.after(own, bonuses.re3(encode(batch.next_obs), kept, self.k), batch)
