"""The `Stage` protocol."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl.core.action_range import ActionRange
from jaxrl.distributions import Distribution
from jaxrl.networks import Output
from jaxrl.rollout import Batch
from jaxrl.spaces import Space
from jaxrl.types import Memory, Metrics, Obs, Params, Policy, Scalar


def _no_network(*_: object) -> NoReturn:
    raise NotImplementedError("only the loop's own contexts can apply the network")


@dataclasses.dataclass(frozen=True)
class Context:
    """What a stage's hook is given."""

    key: Array  # fresh for each call
    params: Params  # the stage's own, which its loss trains
    memory: Memory  # the stage's own, which `process`, `loss` and `after_step` replace
    policy_params: Params  # the network's weights
    env_steps: Array  # taken before this update; a float, as 32 bits count too few
    progress: Array  # from 0 to 1 over the steps first asked for, as the rate decays
    action_space: Space  # the environment's
    inputs: Callable[[Obs], Obs]  # observations [T, B, ...] as the policy's network gets them
    precomputed: Any = None  # in `loss`: what the stage's `precompute` made of this minibatch
    action_range: ActionRange | None = None  # `action_range.shrink(action)` is within ±1
    # Makes an `MLP` or a `Conv` fit `inputs`: for a tree or codes, with an encoder for each leaf.
    encoder_for: Callable[[nn.Module], nn.Module] = lambda encoder: encoder
    action_mask: Array | None = None  # in `act`: the legal actions, shaped as the logits
    gamma: Scalar = 0.99  # the agent's, as are `lam`, `n_step` and `minibatches`
    lam: Scalar = 0.95
    n_step: int | None = None
    minibatches: int = 1
    updates: Array | int = 0  # made before this one
    # `(policy_params, obs[T, B, ...]) -> Output` of raw observations, in the environment's units.
    # A network with memory also needs `first[T, B]` and `carry[B]`.
    apply: Callable[..., Output] = _no_network
    scale_rewards: Callable[[Array], Array] = lambda rewards: rewards  # as the losses get them
    next_values: Array | None = None  # in `estimate`: the value of what each step led to, [T, B]
    step: Array | int = 0  # in `loss` and `after_step`: the gradient steps before this one
    trains_policy: bool = True  # false in the gradient steps that `policy_delay` leaves out
    value_level: Scalar = 0.0  # what to add to your own critic's output, in the losses' unit
    dist_of: Callable[[Params], Distribution] = _no_network  # in `act`: `dist` with other weights
    # Called as `apply` is, it gives each dense layer of an `MLP` after its activation, as
    # {"actor/Dense_0": [T, B, units]}. The names are the layers' places among the weights.
    activations: Callable[..., dict[str, Array]] = _no_network


class Stage(struct.PyTreeNode):
    """One part of an algorithm. Override any of the hooks; fields are its settings.

    A float field is a leaf, so it may be traced. Mark sizes and flags as static, with
    `setting(default, static=True)`. A field `learning_rate` replaces the agent's for `params`.
    """

    fixed_params: ClassVar[tuple[str | int, ...]] = ()  # keys of `params` that are never trained
    whole_columns: ClassVar[bool] = False  # its loss needs each environment's steps in order
    lasting_memory: ClassVar[bool] = True  # a warm start (`init(start=...)`) keeps the memory

    @property
    def name(self) -> str:
        """The prefix of its settings and metrics, unique in an agent."""
        return type(self).__name__.lower()

    def init(self, ctx: Context, batch: Batch) -> tuple[Params, Memory]:
        """Returns the initial `params` and `memory`. `batch` is zeros, shaped as in `process`."""
        return (), ()

    def act(self, ctx: Context, dist: Distribution, action: Array) -> Array | Distribution:
        """Returns the actions to take while training, `[B, ...]`, given those drawn so far.

        Or it returns a distribution to draw them from, which then also gives `batch.log_prob`.
        """
        return action

    def process(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch, Metrics]:
        """Returns the new memory, and the rollout as later stages and the update will see it.

        Its rewards are raw. `advantage` and `target` are worked out afterwards.
        """
        return ctx.memory, batch, {}

    def sample_batch(self, ctx: Context, batch: Batch) -> tuple[Memory, Batch]:
        """Returns the new memory, and a batch to learn from in place of the processed rollout.

        Minibatch i is its columns i, i + `ctx.minibatches`, and so on. One stage may have this
        hook. Its memory reaches no other hook, is never copied, and is spread over the devices
        where its first axis is `num_envs`. An update that is undone keeps its writes, so place
        them by `ctx.updates`. The sample is not shuffled, has no `time`, and gives no `kl`.
        """
        return ctx.memory, batch

    def estimate(self, ctx: Context, batch: Batch) -> Batch:
        """Returns the valued batch, with any other `advantage`, `target` or `info`.

        A loss that needs `ctx.next_values`, as V-trace's does, keeps them in `info` here.
        """
        return batch

    def precompute(self, ctx: Context, batch: Batch) -> object:
        """Returns a minibatch's `ctx.precomputed`, for `loss`. It may not depend on any weights.

        This is only for speed: it runs for all of an update's minibatches at once.
        """
        return None

    def loss(self, ctx: Context, batch: Batch, out: Output) -> tuple[Array, Metrics]:
        """Returns a minibatch's loss. It trains `ctx.params`, and through `out` the policy.

        A third result is the new memory, such as batch statistics. Where the batch has
        `info["importance"]`, one stage's metrics hold each step's `priority`, `[T, B]`.
        """
        return jnp.zeros(()), {}

    def after_step(self, ctx: Context) -> Memory:
        """Returns the new memory after each gradient step, whose new weights `ctx` holds."""
        return ctx.memory

    def rewrite(
        self, ctx: Context, weights: dict[str, Params], batch: Batch
    ) -> tuple[dict[str, Params], dict[str, Any], Metrics]:
        """Returns new weights after an update on `batch`, and where their optimisers start again.

        `weights` has the keys "policy" and the stages' names. The first two results have any of
        those keys. The second is true where an optimiser's state is to be reset: one flag may
        stand for a whole subtree, or be broadcast to an array. The third holds metrics.
        """
        return {}, {}, {}

    def prioritize(self, ctx: Context, batch: Batch, priority: Array) -> Memory:
        """Returns `sample_batch`'s memory, given the losses' `priority` for its sample's steps.

        It runs if the sample has `info["importance"]`. No step of an undone update is `valid`.
        """
        return ctx.memory

    def stop(self, ctx: Context) -> Array | bool:
        """Returns whether training is over, after an update."""
        return False

    def policy(self, ctx: Context, policy_of: Callable[[Params], Policy]) -> Policy | None:
        """Returns what the trained agent plays, if not `policy_of(ctx.policy_params)`."""
        return None


def overrides(stage: Stage, hook: str) -> bool:
    """Returns whether a stage has its own such hook. A setting of that name is none."""
    own = getattr(type(stage), hook)
    return callable(own) and own is not getattr(Stage, hook)


def prefixed(stage: Stage, metrics: Metrics) -> Metrics:
    """Returns a stage's metrics under the names that a log shows, such as `ppo.entropy`."""
    return {f"{stage.name}.{name}": jnp.asarray(x) for name, x in metrics.items()}
