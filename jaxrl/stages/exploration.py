"""Stages that now and then take a random action."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.stage import Context, Stage
from jaxrl.distributions import ActionValues, Distribution
from jaxrl.errors import InputError
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.spaces import choices, is_discrete
from jaxrl.types import Memory, Metrics, Params
from jaxrl.utils import select


class EpsilonGreedy(Stage):
    """Plays `ActionValues` with an ε that falls linearly over the first part of the training.

    A training whose steps are not known, as after `init(key)`, is taken to have a million.
    """

    start: float = setting(1.0, 0, 1, help="the first chance of a random action")
    # With less, a good policy stops meeting its mistakes, and its values forget what they cost.
    end: float = setting(0.15, 0, 1, help="the last chance of a random action")
    share: float = setting(0.2, 0, 1, help="the share of the steps over which ε falls")

    @property
    def name(self) -> str:
        return "epsilon" if type(self) is EpsilonGreedy else super().name

    def act(self, ctx: Context, dist: Distribution, action: Array) -> ActionValues:
        if not isinstance(dist, ActionValues):
            raise InputError(
                "EpsilonGreedy needs a network that gives ActionValues, as QNetwork does"
            )
        return dist.replace(epsilon=self._epsilon(ctx))

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        return (), batch, {"chance": self._epsilon(ctx)}

    def _epsilon(self, ctx: Context) -> Array:
        progress = jnp.where(ctx.progress > 0, ctx.progress, ctx.env_steps / 1e6)
        passed = jnp.where(progress < self.share, progress / self.share, 1)
        return self.start + (self.end - self.start) * passed


class EpsilonArgmax(Stage):
    """Takes the likeliest action, or with the chance ε a legal one (Nakabi and Toivanen 2021).

    `info["epsilon"]` has ε.
    """

    start: float = setting(0.5, 0, 1, help="the first chance of a random action")
    decay: float = setting(5e-5, 0, help="the fall of ε in each environment step")
    floor: float = setting(0.001, 0, 1, help="the last chance of a random action")

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        if not (is_discrete(ctx.action_space) or choices(ctx.action_space)):
            raise InputError(
                "a3c++ and EpsilonArgmax need discrete actions; use ppo, a2c or a3c, "
                "or if these have bounds sac or td3"
            )
        return (), ()

    def act(self, ctx: Context, dist: Any, action: Array) -> Array:
        chance_key, action_key = jax.random.split(ctx.key)
        explore = jax.random.uniform(chance_key, action.shape[:1]) < self._epsilon(ctx)
        if ctx.action_mask is None and is_discrete(ctx.action_space):
            uniform = jax.random.randint(action_key, action.shape, 0, ctx.action_space.n)
        else:
            logits = dist.logits
            uniform = jax.random.categorical(action_key, jnp.where(logits > -jnp.inf, 0, logits))
        return select(explore, uniform, dist.mode())

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        epsilon = self._epsilon(ctx)
        info = {**batch.info, "epsilon": jnp.full_like(batch.reward, epsilon)}
        return (), batch.replace(info=info), {"epsilon": epsilon}

    def _epsilon(self, ctx: Context) -> Array:
        return jnp.maximum(self.floor, self.start - self.decay * ctx.env_steps)
