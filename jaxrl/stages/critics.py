"""What SAC and TD3 share: two critics of an action within ±1."""

import warnings
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxrl import losses
from jaxrl.core.action_range import ActionRange
from jaxrl.core.priorities import IMPORTANCE
from jaxrl.core.stage import Context, Stage
from jaxrl.errors import InputError
from jaxrl.networks import MLP, Critic, foreign
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.spaces import Box, is_box
from jaxrl.types import Metrics, Obs, Params
from jaxrl.utils import masked_mean


class TwinCritics(Stage):
    """Two `Critic`s, whose weights are stacked, so that they run as one."""

    tau: float = setting(0.005, 0, 1, help="the share of the way that target networks move")
    critic: nn.Module = setting(MLP(activation="relu"), static=True)

    def __post_init__(self) -> None:
        foreign.adopt(self, "critic")

    def new_critics(self, ctx: Context, batch: Batch) -> Params:
        if not is_box(ctx.action_space):
            raise InputError(f"{type(self).__name__} needs a Box of actions; use ppo, pqn or dqn")
        init = jax.vmap(Critic(ctx.encoder_for(self.critic)).init, (0, None, None))
        critics = init(jax.random.split(ctx.key), ctx.inputs(batch.obs), batch.action)
        if jax.tree.leaves(critics.get("batch_stats")):
            warnings.warn("a critic's BatchNorm never moves; use LayerNorm", stacklevel=1)
        return critics

    def value(self, ctx: Context, critic: Params, obs: Obs, action: Array) -> Array:
        """Returns one critic's Q(obs, action), `[T, B]`."""
        apply: Callable = Critic(ctx.encoder_for(self.critic)).apply
        return apply(critic, ctx.inputs(obs), action) + ctx.value_level

    def values(self, ctx: Context, critics: Params, obs: Obs, action: Array) -> Array:
        """Returns each critic's, `[critics, T, B]`."""
        # With one input for both, a CPU takes a slow way to the first layer's gradient.
        actions = jnp.broadcast_to(action, (len(jax.tree.leaves(critics)[0]), *action.shape))
        return jax.vmap(lambda own, x: self.value(ctx, own, obs, x))(critics, actions)

    def critic_loss(
        self, ctx: Context, critics: Params, batch: Batch, targets: Array
    ) -> tuple[Array, Metrics]:
        played = jnp.clip(box(ctx).shrink(batch.action), -1, 1)  # as the environment got it
        both, weights = self.values(ctx, critics, batch.obs, played), batch.info.get(IMPORTANCE)
        first, second = (losses.value(x, targets, where=batch.valid, weights=weights) for x in both)
        metrics = {
            "value_loss": (loss := (first + second) / 2),
            "q": masked_mean(both[0], batch.valid),
        }
        if weights is not None:
            metrics["priority"] = abs(both - targets).mean(0)
        return loss, metrics


def box(ctx: Context) -> ActionRange:
    """Returns what takes actions to ±1, even for a network that gives the environment's units."""
    return ctx.action_range or ActionRange.of(cast(Box, ctx.action_space))
