"""The policy that plays in training where stages have `act`, such as ε-greedy exploration."""

import dataclasses
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import distributions
from jaxrl.core import masks
from jaxrl.core.model import Model, Seen
from jaxrl.core.stage import Context, Stage
from jaxrl.distributions import Distribution, Draw
from jaxrl.types import Params
from jaxrl.utils import select

Draws = tuple[Draw, list[Array]]  # the policy's own, and a key for each stage


def through(
    stages: list[tuple[Stage, Context]], model: Model, draw_own: Callable[[Array], Draw]
) -> tuple[Callable, Callable]:
    """Returns the `draw` and the `policy` for a rollout in which each stage in turn may act."""

    def draw(key: Array) -> Draws:
        own, *keys = jax.random.split(key, 1 + len(stages))
        return draw_own(own), keys

    def choose(draws: Draws, own: Distribution, seen: Seen) -> tuple[Array, Distribution]:
        drawn, keys = draws
        action, dist = distributions.sample(own, drawn), own
        for (stage, ctx), key in zip(stages, keys, strict=True):
            ctx = in_step(dataclasses.replace(ctx, key=key), model, seen)
            chosen, mask = stage.act(ctx, dist, action), ctx.action_mask
            if distributions.is_distribution(chosen):
                dist = chosen if mask is None else masks.apply(chosen, mask)
                alike = type(dist) is type(own)  # only then does the noise suit it
                action = distributions.sample(dist, drawn) if alike else dist.sample(drawn.key)
                continue
            chosen = cast(Array, chosen)
            if mask is not None and chosen is not action:  # a stage may know nothing of masks
                chosen = select(own.log_prob(chosen) > -jnp.inf, chosen, action)
            action = chosen
        return action, dist

    return draw, model.policy(choose)


def in_step(ctx: Context, model: Model, seen: Seen) -> Context:
    """Returns the context with what only `act` is given."""

    def dist_of(params: Params) -> Distribution:
        return model.replace(params=params).step(*seen)[1].dist

    obs = jax.tree.map(lambda x: x[None], seen[1])
    mask = model.structure.legal_actions(obs) if model.structure else None
    return dataclasses.replace(ctx, dist_of=dist_of, action_mask=jax.tree.map(lambda x: x[0], mask))
