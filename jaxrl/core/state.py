"""The state of an agent's training."""

import jax
import optax
from flax import struct
from jax import Array

from jaxrl.core.action_range import ActionRange
from jaxrl.core.normalization import LeafMoments, Moments
from jaxrl.core.value_scale import ValueScale
from jaxrl.rollout import Batch, Envs
from jaxrl.types import Memory, Params


class State(struct.PyTreeNode):
    """All that changes while an agent trains."""

    key: Array
    params: dict[str, Params]  # the weights, under "policy" and each stage's name
    opt_states: dict[str, optax.OptState]  # the optimisers' states, under the same names
    memory: dict[str, Memory]  # what each stage keeps, under its name
    envs: Envs
    obs_moments: Moments | LeafMoments  # by which observations are normalized
    value_scale: ValueScale  # it has the values' `unit(gamma)` and `level(gamma)`
    updates: Array  # how many have been made
    horizon: Array  # the updates over which the learning rate decays; with 0 it is constant
    stopped: Array  # by a stage, or because it diverged
    diverged: Array  # stopped because update number `updates + 1` was not finite, and was undone
    action_range: ActionRange | None = None  # if the network's actions are scaled
    # An agent stored in format 1 played a whole-numbered Box by dropping its actions' fractions,
    # and still does once loaded. Any further training rounds them, and clears this flag.
    rounds_to_zero: Array | None = None
    pending: Batch | None = None  # with `overlap`: the rollout that the next update learns from
    # The memory of the stage that has `sample_batch`. It is too large to be copied, so whatever
    # selects or copies a state does so on `state.replace(buffer=None)`.
    buffer: Memory = None

    def __repr__(self) -> str:
        """Sizes, and not every weight. A field is any object while JAX handles the tree."""

        def numbers(tree: object) -> int:
            return sum(getattr(x, "size", 0) for x in jax.tree.leaves(tree))

        held = self.params if isinstance(self.params, dict) else {}
        weights = ", ".join(f"{name} {numbers(x):,}" for name, x in held.items() if numbers(x))
        sizes = {"envs": self.envs, "memory": self.memory, "buffer": self.buffer}
        rest = ", ".join(f"{name} {numbers(x):,}" for name, x in sizes.items() if numbers(x))
        return (
            f"State(updates={self.updates}, stopped={self.stopped}, diverged={self.diverged},\n"
            f"  weights: {weights};\n  other numbers: {rest})"
        )
