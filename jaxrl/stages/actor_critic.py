"""The stages that are actor-critic losses."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl import losses, returns
from jaxrl.core.stage import Context, Stage
from jaxrl.networks import Output
from jaxrl.rollout import Batch
from jaxrl.settings import setting
from jaxrl.types import Metrics


class _Standardized(NamedTuple):
    """What our `precompute` gives, so that a subclass's own is never taken for it."""

    advantage: Array


class A2C(Stage):
    """The advantage actor-critic loss (Mnih et al. 2016). With `Agent.stale` it is A3C."""

    value_weight: float = setting(0.5, 0, help="the weight of the squared value error")
    entropy_weight: float = setting(0.01, 0, help="the weight of the entropy bonus")
    standardize: bool = setting(False, static=True, help="standardize a minibatch's advantages")
    # Once a task is mastered its advantages are only noise, which must not be scaled up to ±1.
    min_spread: float = setting(0.05, 0, help="the least that advantages are divided by")

    def precompute(self, ctx: Context, batch: Batch) -> _Standardized | None:
        # A subclass's own `loss` may change the advantages before they are standardized.
        return _Standardized(self._advantages(batch)) if type(self).loss is A2C.loss else None

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        ready = getattr(ctx, "precomputed", None)
        own = ready.advantage if isinstance(ready, _Standardized) else self._advantages(batch)
        batch = batch.replace(advantage=own)
        policy = self.policy_loss(out.dist.log_prob(batch.action), batch)
        value = losses.value(out.value, batch.target, where=batch.valid)
        entropy = losses.entropy(out.dist.entropy(), where=batch.valid)
        total = policy + self.value_weight * value + self.entropy_weight * entropy
        return total, {"policy_loss": policy, "value_loss": value, "entropy": -entropy}

    def policy_loss(self, log_prob: Array, batch: Batch) -> Array:
        """Returns the actor's term, given the present log-probabilities of the batch's actions."""
        return losses.policy_gradient(log_prob, batch.advantage, where=batch.valid)

    def _advantages(self, batch: Batch) -> Array:
        if not self.standardize:
            return batch.advantage
        centred, deviation = returns.centre(batch.advantage, batch.valid)
        return centred / (jnp.maximum(deviation, self.min_spread) + 1e-8)


class PPO(A2C):
    """The actor-critic loss with PPO's clipped policy term (Schulman et al. 2017)."""

    standardize: bool = setting(True, static=True)
    clip: float = setting(0.2, 0, help="how far the ratio of probabilities may leave 1")

    def policy_loss(self, log_prob: Array, batch: Batch) -> Array:
        return losses.ppo_clip(
            log_prob, batch.log_prob, batch.advantage, self.clip, where=batch.valid
        )
