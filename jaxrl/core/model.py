"""A network with all that it needs to play: raw observations in, an `Output` out."""

from collections.abc import Callable
from typing import Any

import flax.errors
import flax.traverse_util
import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jax import Array
from jax.tree_util import Partial

from jaxrl.core.action_range import ActionRange
from jaxrl.core.observations import Structure
from jaxrl.distributions import ActionValues, Distribution
from jaxrl.errors import InputError
from jaxrl.networks.mlp import ACTIVATED
from jaxrl.networks.protocol import Network, Output
from jaxrl.types import Action, Carry, Obs, Params, Policy, Scalar

BATCH_STATS = "batch_stats"  # the variables that a network's own passes move, and no optimiser
Seen = tuple[Carry, Obs, Array]  # a step's inputs: the carry, the observation and `first`
Choose = Callable[[Any, Distribution, Seen], tuple[Array, Distribution]]


class Model(struct.PyTreeNode):
    """A part is `None` where the agent has no use for it."""

    network: Network = struct.field(pytree_node=False)
    recurrent: bool = struct.field(pytree_node=False)
    params: Params
    structure: Structure | None  # for observations that are more than one array of floats
    standardize: Partial | None  # by the observations' running moments
    action_range: ActionRange | None
    first_action: Action | None  # where a space of discrete actions does not count from 0
    value_unit: Scalar  # of the losses' rewards and values, in the environment's own
    value_level: Scalar  # in that unit: what the critic's output counts from

    @jax.jit  # so that it is traced once for each shape
    def __call__(self, carry: Carry, obs: Obs, first: Array) -> tuple[Carry, Output]:
        """Returns the carry after each step, and the output. All but `carry` are `[T, B, ...]`."""
        return self.apply(carry, obs, first)[:2]

    def apply(
        self,
        carry: Carry,
        obs: Obs,
        first: Array,
        train: bool = False,
        key: Array | None = None,
        kept: tuple[str, ...] = (),
    ) -> tuple[Carry, Output, Params]:
        """Returns those two, and the collections that are `kept` or that training moves.

        `key` is for dropout.
        """
        network, inputs, extra = self.network, self.inputs(obs), dict[str, Obs]()
        if self.structure:
            network, inputs, extra = self.structure.arrange(network, obs, inputs)
        rngs = None if key is None else {"dropout": key}
        mutable = [BATCH_STATS, *kept] if train and BATCH_STATS in self.params else list(kept)
        (carries, out), moved = network.apply(
            self.params, carry, inputs, first, train, rngs=rngs, mutable=mutable, **extra
        )
        if self.action_range:
            out = out.replace(dist=self.action_range.stretch(out.dist))
        return carries, self.structure.mask(out, obs) if self.structure else out, moved

    def step(self, carry: Carry, obs: Obs, first: Array) -> tuple[Carry, Output]:
        """Returns the same for one step, `[B, ...]`."""
        found = self(carry, jax.tree.map(lambda x: x[None], obs), first[None])
        return jax.tree.map(lambda x: x[0] if jnp.ndim(x) else x, found)

    def policy(self, choose: Choose) -> Policy:
        """Returns the policy that plays by `choose(key, dist, seen) -> (action, its dist)`."""

        def policy(key: Array, carry: Carry, obs: Obs, first: Array) -> tuple:
            new_carry, out = self.step(carry, obs, first)
            action, dist = choose(key, out.dist, (carry, obs, first))
            played = action
            if self.first_action is not None:
                played = jax.tree.map(jnp.add, action, self.first_action)
            return new_carry, played, dist.log_prob(action), out.value

        return policy

    def differs_in_training(self, carry: Carry, obs: Obs, first: Array) -> bool:
        """Returns whether the network keeps batch statistics, or asks for a key to drop units."""
        try:
            jax.eval_shape(lambda: self.apply(carry, obs, first, train=True))
        except flax.errors.InvalidRngError:
            return True
        return BATCH_STATS in self.params

    # Observations

    def cast(self, obs: Obs) -> Obs:
        """Returns observations `[T, B, ...]` in the types that a network takes."""
        return self.structure.cast(obs) if self.structure else obs.astype(jnp.float32)

    def inputs(self, obs: Obs) -> Obs:
        """Returns observations as the network gets them."""
        return self.standardize(self.cast(obs)) if self.standardize else self.cast(obs)

    def encoder_for(self, obs: Obs, encoder: nn.Module) -> nn.Module:
        return self.structure.encoder_for(obs, encoder) if self.structure else encoder

    # Values

    def scale_rewards(self, rewards: Array) -> Array:
        return rewards / self.value_unit

    def at_level(self, out: Output) -> Output:
        """Returns an output with its values as the losses get them."""
        level = jnp.asarray(self.value_level, out.value.dtype)
        if isinstance(out.dist, ActionValues):
            out = out.replace(dist=out.dist.replace(values=out.dist.values + level))
        return out.replace(value=out.value + level)

    def output(
        self, params: Params, obs: Obs, first: Array | None = None, carry: Carry = ()
    ) -> Output:
        """Returns the output at that level, with other weights. It is `Context.apply`."""
        inputs = self._whole(obs, first, carry)
        return self.at_level(self.replace(params=params)(*inputs)[1])

    def activations(
        self, params: Params, obs: Obs, first: Array | None = None, carry: Carry = ()
    ) -> dict[str, Array]:
        """Returns what the network sows as "intermediates". It is `Context.activations`."""
        inputs, kind = self._whole(obs, first, carry), "intermediates"
        sown = self.replace(params=params).apply(*inputs, kept=(kind,))[2].get(kind, {})
        each = flax.traverse_util.flatten_dict(sown, sep="/").items()
        return {name.removesuffix(ACTIVATED): x[-1] for name, x in each}

    def _whole(self, obs: Obs, first: Array | None, carry: Carry) -> Seen:
        if self.recurrent and (first is None or not jax.tree.leaves(carry)):
            raise InputError(
                "the network has memory, so ctx.apply needs first[T, B] and carry[B] too"
            )
        first = jnp.zeros(jax.tree.leaves(obs)[0].shape[:2], bool) if first is None else first
        return carry, obs, first
