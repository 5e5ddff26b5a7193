"""The `Stage` protocol."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl.distributions import Distribution
from jaxrl.learning.action_range import ActionRange
from jaxrl.networks import Output
from jaxrl.rollout import Batch, Policy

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
    inputs: Callable[[Any], Any]  # observations [T, B, ...] as the policy's network gets them
    precomputed: Any = None  # in `loss`: what the stage's `precompute` made of this minibatch
    action_range: ActionRange | None = None  # its `shrink` gives actions in the network's units
    # Makes an `MLP` or a `Conv` fit `inputs`: for a tree or codes, with an encoder for each leaf.
    encoder_for: Callable[[nn.Module], nn.Module] = lambda encoder: encoder
    action_mask: Array | None = None  # in `act`: the legal actions, shaped as the logits


class Stage(struct.PyTreeNode):
    """One part of an algorithm. Override any of the seven hooks; fields are its settings.

    A float field is a leaf, so it may be traced. Mark sizes and flags as static, with
    `setting(default, static=True)`. A field `learning_rate` replaces the agent's for `params`.
    """

    fixed_params: ClassVar[tuple] = ()  # keys or indices in `params` that no optimiser may change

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
