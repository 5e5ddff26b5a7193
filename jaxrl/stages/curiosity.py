"""What all intrinsic rewards share, and the first two: the ICM and RND."""

from functools import partial
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl import bonuses, losses
from jaxrl.core.normalization import Moments
from jaxrl.core.stage import Context, Stage
from jaxrl.distributions import MultiCategorical
from jaxrl.networks import MLP, Conv, Output, foreign
from jaxrl.networks.dynamics import Dynamics
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.spaces import action_size, as_vector, choices, is_box, is_discrete, tree
from jaxrl.types import Memory, Metrics, Obs, Params
from jaxrl.utils import masked_mean


class Kept(struct.PyTreeNode):
    """The memory of a bonus that needs more than its errors' moments."""

    moments: Moments
    own: Memory

    @classmethod
    def new(cls, own: Memory) -> Self:
        return cls(Moments.empty(), own)

    def after(self, own: Memory, error: Array, batch: Batch) -> tuple[Self, Array, Moments]:
        """Returns what `Curiosity.measure` does."""
        moments = self.moments.add(error, batch.valid)
        return type(self)(moments, own), error, moments


class Curiosity(Stage):
    """Pays for steps on which a model errs. A subclass gives the `error`, and trains the model.

    The bonus is `scale` times the error, over the error's running mean if `normalize` is set. It
    fades linearly, is added to the reward, and is left in `batch.info["intrinsic"]`. One that
    `modulates` pays nothing, and multiplies the next curiosity's error instead, as in NGU.
    """

    scale: float = setting(0.05, 0, help="the mean bonus, in the reward's unit")
    # An agent that stays curious keeps straying from a reward that it has found.
    fade: float = setting(1.0, 0, 1, help="the share of the bonus that is gone at the end")
    learning_rate: float = setting(1e-3, 0, help="the rate of its own optimiser")
    normalize: bool = setting(True, static=True, help="divide the error by its running mean")
    modulates: bool = struct.field(False, default=False, kw_only=True, metadata={"setting": False})

    def __post_init__(self) -> None:
        foreign.adopt(self, "encoder")

    def error(self, ctx: Context, batch: Batch) -> Array:
        """Returns each step's error, `[T, B]`."""
        raise NotImplementedError

    def measure(self, ctx: Context, batch: Batch) -> tuple[Memory, Array, Moments]:
        """Returns the new memory, each step's error, and the moments of all errors so far."""
        moments = ctx.memory.add(error := self.error(ctx, batch), batch.valid)
        return moments, error, moments

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        memory, error, moments = self.measure(ctx, batch)
        if self.modulates:
            factor = bonuses.modulator(error, moments.mean, jnp.sqrt(moments.variance))
            batch = batch.replace(info={**batch.info, "modulator": factor})
            return memory, batch, {"factor": masked_mean(factor, batch.valid)}
        error = error * batch.info["modulator"] if "modulator" in batch.info else error
        bonus = self.scale * (error / (moments.mean + 1e-8) if self.normalize else error)
        bonus = jnp.where(batch.valid, bonus * (1 - self.fade * ctx.progress), 0)
        batch = batch.replace(reward=batch.reward + bonus, info={**batch.info, "intrinsic": bonus})
        return memory, batch, {"bonus": masked_mean(bonus, batch.valid)}


class RND(Curiosity):
    """Random network distillation (Burda et al. 2019): pays for observations on which a network
    has not yet learned to copy a fixed, random one."""

    encoder: nn.Module = setting(MLP((64, 32), "elu"), static=True)

    fixed_params = (1, 3)

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        inputs, keys = ctx.inputs(batch.next_obs), jax.random.split(ctx.key)
        encoder = ctx.encoder_for(self.encoder)
        features, params = zip(
            *(encoder.init_with_output(x, inputs, False) for x in keys), strict=True
        )
        if isinstance(self.encoder, Conv):  # whose last ReLU would silence half of the features
            draw, size = nn.initializers.orthogonal(), features[0].shape[-1]
            params += tuple({"linear": draw(key, (size, size), jnp.float32)} for key in keys)
        return list(params), Moments.empty()

    def error(self, ctx: Context, batch: Batch) -> Array:
        encoder, inputs = ctx.encoder_for(self.encoder), ctx.inputs(batch.next_obs)

        def features(weights: Params, last: Params = None) -> Array:
            found = cast(Array, encoder.apply(weights, inputs, False))
            return found if last is None else found @ last["linear"]

        copy, fixed = ctx.params[::2], jax.lax.stop_gradient(ctx.params[1::2])
        return losses.icm_error(features(*copy), features(*fixed))

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        error = masked_mean(self.error(ctx, batch), batch.valid)
        return error, {"error": error}


class ICM(Curiosity):
    """The intrinsic curiosity module (Pathak et al. 2017): pays for steps it fails to predict."""

    beta: float = setting(0.2, 0, 1, help="the forward model's share of the loss")
    detach_target: bool = setting(True, static=True, help="hold the next features constant")
    encoder: nn.Module = setting(MLP((64, 32), "elu"), static=True)
    width: int = setting(64, 1, static=True, help="units in the forward and inverse models")

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        return self._fitted(ctx).init(ctx.key, *transitions(ctx, batch)), Moments.empty()

    def error(self, ctx: Context, batch: Batch) -> Array:
        return losses.icm_error(*self._apply(ctx, *transitions(ctx, batch))[:2])

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        obs, action, next_obs = transitions(ctx, batch)
        predicted, features, guess = self._apply(ctx, obs, action, next_obs)
        error = masked_mean(losses.icm_error(predicted, features), batch.valid)
        if is_discrete(ctx.action_space):
            loss = losses.icm(
                predicted, features, guess, batch.action, self.beta, where=batch.valid
            )
            return loss, {"loss": loss, "error": error}
        if sizes := choices(ctx.action_space):
            inverse = -MultiCategorical.of(guess, sizes).log_prob(batch.action)
        else:
            inverse = losses.icm_error(guess, action)
        loss = self.beta * error + (1 - self.beta) * masked_mean(inverse, batch.valid)
        return loss, {"loss": loss, "error": error}

    def _apply(self, ctx: Context, *transitions: Obs) -> tuple:
        return self._fitted(ctx).apply(ctx.params, *transitions)

    def _fitted(self, ctx: Context) -> nn.Module:
        encoder = ctx.encoder_for(self.encoder)
        return (self if encoder is self.encoder else self.replace(encoder=encoder)).network()

    def network(self) -> nn.Module:
        """Returns the module that `Dynamics` describes. A subclass may give another."""
        return Dynamics(self.encoder, self.width, self.detach_target)


def transitions(ctx: Context, batch: Batch) -> tuple[Obs, Array, Obs]:
    """Returns the inputs before and after each step, and between them the action, as a vector."""
    action = jax.vmap(jax.vmap(partial(as_vector, ctx.action_space)))(batch.action)
    if ctx.action_range is not None:
        each = jax.tree.leaves(tree(ctx.action_space))
        (boxes,) = np.repeat(list(map(is_box, each)), list(map(action_size, each))).nonzero()
        shrunk = ctx.action_range.shrink(action[..., boxes] if len(each) > 1 else action)
        action = action.at[..., boxes].set(shrunk) if len(each) > 1 else shrunk
    return ctx.inputs(batch.obs), action, ctx.inputs(batch.next_obs)
