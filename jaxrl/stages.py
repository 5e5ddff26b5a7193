"""The `Stage` protocol, and the stages that are actor-critic losses."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl import losses, returns
from jaxrl.distributions import Distribution
from jaxrl.networks import Output
from jaxrl.rollout import Batch, Policy
from jaxrl.settings import setting

__all__: list[str] = []

Params = Any
Memory = Any
Metrics = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Context:
    """What a stage's hook is given."""

    key: Array  # fresh for each call
    params: Params  # the stage's own, which its loss trains
    memory: Memory  # the stage's own, which `process` replaces
    policy_params: Params
    env_steps: Array  # taken before this update; a float, as 32 bits count too few
    progress: Array  # from 0 to 1 over the steps first asked for, as the rate decays
    action_space: Any
    inputs: Callable[[Array], Array]  # observations [T, B, ...] as the policy's network gets them
    precomputed: Any = None  # in `loss`: what the stage's `precompute` made of this minibatch


class Stage(struct.PyTreeNode):
    """One part of an algorithm. Override any of the seven hooks; fields are its settings.

    A float field is a leaf, so it may be traced. Mark sizes and flags as static, with
    `setting(default, static=True)`. A field `learning_rate` replaces the agent's for `params`.
    """

    @property
    def name(self) -> str:
        """The prefix of its settings and metrics, unique in an agent."""
        return type(self).__name__.lower()

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        """Returns the initial `params` and `memory`. `batch` is zeros, shaped as in `process`."""
        return (), ()

    def act(self, ctx: Context, dist: Distribution, action: Array) -> Array:
        """Returns the actions to take while training, `[B, ...]`, given those drawn so far."""
        return action

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        """Returns the new memory, and the rollout as later stages and the update will see it."""
        return ctx.memory, batch, {}

    def precompute(self, ctx: Context, batch: Batch) -> Any:
        """Returns what `loss` needs of a minibatch and no weight bears on, as `ctx.precomputed`.

        It runs for all of an update's minibatches at once, so its sums cost one launch each.
        """
        return None

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        """Returns a minibatch's loss. It trains `ctx.params`, and through `out` the policy."""
        return jnp.zeros(()), {}

    def stop(self, ctx: Context) -> Array | bool:
        """Returns whether training is over, after an update."""
        return False

    def policy(self, ctx: Context, policy_of: Callable[[Params], Policy]) -> Policy | None:
        """Returns what the trained agent plays, if not `policy_of(ctx.policy_params)`."""
        return None


class A2C(Stage):
    """The advantage actor-critic loss (Mnih et al. 2016). With `Agent.stale` it is A3C."""

    value_weight: float = setting(0.5, 0)
    entropy_weight: float = setting(0.01, 0)
    standardize: bool = setting(False, static=True)  # the advantages of each minibatch
    # Once a task is mastered its advantages are only noise, which must not be scaled up to ±1.
    min_spread: float = setting(0.05, 0)  # they are divided by at least this

    def precompute(self, ctx: Context, batch: Batch) -> Any:
        # A subclass's own `loss` may change the advantages before they are standardized.
        return self._advantages(batch) if type(self).loss is A2C.loss else None

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        ready = getattr(ctx, "precomputed", None) if type(self).loss is A2C.loss else None
        batch = batch.replace(advantage=self._advantages(batch) if ready is None else ready)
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
    clip: float = setting(0.2, 0)

    def policy_loss(self, log_prob: Array, batch: Batch) -> Array:
        return losses.ppo_clip(
            log_prob, batch.log_prob, batch.advantage, self.clip, where=batch.valid
        )
