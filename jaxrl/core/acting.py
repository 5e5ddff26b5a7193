"""The policy that plays in training where stages have `act`, such as ε-greedy exploration."""

import dataclasses
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import distributions
from jaxrl.core import masks
from jaxrl.core.model import Model
from jaxrl.core.stage import Context, Stage
from jaxrl.distributions import Distribution, Draw
from jaxrl.types import Obs
from jaxrl.utils import select

Draws = tuple[Draw, list[Array]]  # the policy's own, and a key for each stage


def through(
    stages: list[tuple[Stage, Context]], model: Model, draw_own: Callable[[Array], Draw]
) -> tuple[Callable, Callable]:
    """Returns the `draw` and the `policy` for a rollout in which each stage in turn may act."""

    def draw(key: Array) -> Draws:
        own, *keys = jax.random.split(key, 1 + len(stages))
        return draw_own(own), keys

    def choose(draws: Draws, own: Distribution, obs: Obs) -> tuple[Array, Distribution]:
        (drawn, keys), mask = draws, legal_actions(model, obs)
        action, dist = distributions.sample(own, drawn), own
        for (stage, ctx), key in zip(stages, keys, strict=True):
            chosen = stage.act(dataclasses.replace(ctx, key=key, action_mask=mask), dist, action)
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


def legal_actions(model: Model, obs: Obs) -> Array | None:
    """Returns the mask for one step's observations, `[B, ...]`, if there is one."""
    if model.structure is None:
        return None
    mask = model.structure.legal_actions(jax.tree.map(lambda x: x[None], obs))
    return None if mask is None else mask[0]
