"""The state of an agent's training."""

import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl.learning.action_range import ActionRange
from jaxrl.learning.normalization import Moments
from jaxrl.learning.observations import LeafMoments
from jaxrl.learning.value_scale import ValueScale
from jaxrl.rollout import Batch, Envs
from jaxrl.stages.protocol import Memory, Params

__all__: list[str] = []


class State(struct.PyTreeNode):
    """All that changes while an agent trains."""

    key: Array
    params: dict[str, Params]  # under "policy" and each stage's name, as are `opt_states`
    opt_states: dict[str, optax.OptState]
    memory: dict[str, Memory]
    envs: Envs
    obs_moments: Moments | LeafMoments
    value_scale: ValueScale
    updates: Array  # how many have been made
    horizon: Array  # the updates over which the rate decays; with 0 it is constant
    stopped: Array
    diverged: Array  # stopped because update number `updates + 1` was not finite, and was undone
    action_range: ActionRange | None = None  # if the network's actions are scaled
    truncates: Array | None = None  # a whole-numbered Box's actions, as format 1 did; or rounds
    pending: Batch | None = None  # with `overlap`: the rollout that the next update learns from

    @property
    def progress(self) -> Array:
        """The share of the horizon that has passed, from 0 to 1. Without a horizon it is 0."""
        return jnp.minimum(self.updates, self.horizon) / jnp.maximum(self.horizon, 1)
