"""What SAC and TD3 share: two critics of an action within ±1."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxrl import losses
from jaxrl.networks import MLP, Critic, foreign
from jaxrl.rollout import Batch
from jaxrl.runtime.settings import setting
from jaxrl.stages.protocol import Context, Metrics, Params, Stage
from jaxrl.utils import masked_mean

__all__: list[str] = []


class TwinCritics(Stage):
    """Two `Critic`s, whose weights are stacked, so that they run as one."""

    tau: float = setting(0.005, 0, 1, help="the share of the way that target networks move")
    critic: nn.Module = setting(MLP(activation="relu"), static=True)

    def __post_init__(self) -> None:
        foreign.adopt(self, "critic")

    def new_critics(self, ctx: Context, batch: Batch) -> Params:
        init = jax.vmap(Critic(ctx.encoder_for(self.critic)).init, (0, None, None))
        return init(jax.random.split(ctx.key), ctx.inputs(batch.obs), batch.action)

    def values(self, ctx: Context, critics: Params, obs: Any, action: Array) -> Array:
        """Returns each critic's Q(obs, action), `[critics, T, B]`."""
        apply: Any = jax.vmap(Critic(ctx.encoder_for(self.critic)).apply, (0, None, None))
        return apply(critics, ctx.inputs(obs), action)

    def critic_loss(
        self, ctx: Context, critics: Params, batch: Batch, targets: Array
    ) -> tuple[Array, Metrics]:
        played = jnp.clip(within_one(ctx, batch.action), -1, 1)  # as the environment got it
        first, second = self.values(ctx, critics, batch.obs, played)
        loss = sum(losses.value(x, targets, where=batch.valid) for x in (first, second)) / 2
        return jnp.asarray(loss), {
            "value_loss": jnp.asarray(loss),
            "q": masked_mean(first, batch.valid),
        }


def within_one(ctx: Context, action: Array) -> Array:
    """Returns actions in the network's units, where the bounds are ±1."""
    return action if ctx.action_range is None else ctx.action_range.shrink(action)
