"""What each array of an observation is, and so how a network gets it.

Numbers become floats, and are normalized. Codes stay whole numbers, counted from 0. Flags, and the
mask of legal actions, stay as they are.
"""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxrl import spaces
from jaxrl.core import critic_only, masks
from jaxrl.distributions import ActionValues
from jaxrl.environment import Env
from jaxrl.networks import ActorCritic, leaves
from jaxrl.networks.protocol import Network, Output
from jaxrl.types import EnvParams, Obs
from jaxrl.utils import map_named, named_leaves

MOST_CODES = 64  # values of a whole-numbered `Box`; one with more holds numbers, such as pixels


@dataclasses.dataclass(frozen=True)
class Codes:
    sizes: tuple[int, ...]  # the values of each channel on the last axis, or one size for all
    start: ArrayLike = dataclasses.field(default=0, compare=False)


class Structure(struct.PyTreeNode):
    """What a `Model` needs for trees, whole numbers, masks, and leaves that only critics see."""

    env: Env = struct.field(pytree_node=False)
    env_params: EnvParams

    def cast(self, obs: Obs) -> Obs:
        """Returns observations `[T, B, ...]` in the types that a network gets."""
        codes = self._codes(obs)
        if is_array(obs) and not codes:
            if obs.ndim == 2 and jnp.issubdtype(obs.dtype, jnp.integer):
                space = self.env.observation_space(self.env_params)
                if spaces.is_discrete(space):
                    place = obs - spaces.first_value(space)
                    return jax.nn.one_hot(place, space.n, dtype=jnp.float32)
            return obs.astype(jnp.float32)

        def leaf(name: str, x: Array) -> Array:
            if name in codes:
                return x.astype(jnp.int32) - codes[name].start
            is_flag = x.dtype == bool or name.partition("/")[0] == masks.MASK
            return x.astype(bool if is_flag else jnp.float32)

        return map_named(leaf, obs)

    def encoder_for(self, obs: Obs, encoder: nn.Module) -> nn.Module:
        """Returns the encoder, or if it is ours and `obs` is a tree or codes, one for each leaf."""
        codes = self._codes(obs)
        if type(encoder) not in leaves.ENCODERS or (is_array(obs) and not codes):
            return encoder
        return leaves.Leaves(encoder, tuple((name, x.sizes) for name, x in codes.items()))

    def arrange(
        self, network: Network, obs: Obs, inputs: Obs
    ) -> tuple[Network, Obs, dict[str, Obs]]:
        """Returns the network for such observations, the actor's inputs, and any `critic_obs`."""
        if isinstance(network, ActorCritic):
            encoder = self.encoder_for(obs, network.encoder)
            network = network if encoder is network.encoder else network.copy(encoder=encoder)
        if not critic_only.declared(self.env):
            return network, inputs, {}
        takes = "critic_obs" in inspect.signature(network.__call__).parameters
        return network, critic_only.hide(self.env, inputs), {"critic_obs": inputs} if takes else {}

    def legal_actions(self, obs: Obs) -> masks.Mask | None:
        return masks.of(self.env, self.env.action_space(self.env_params), obs)

    def mask(self, out: Output, obs: Obs) -> Output:
        """Returns a network's output over the legal actions alone."""
        if (legal := self.legal_actions(obs)) is None:
            return out
        dist = masks.apply(out.dist, legal)
        value = dist.best_value() if isinstance(dist, ActionValues) else out.value
        return out.replace(dist=dist, value=value)

    def _codes(self, obs: Obs) -> dict[str, Codes]:
        """Returns the leaves that hold codes, by name. A lone array's name is ""."""
        whole = [k for k, x in named_leaves(obs).items() if jnp.issubdtype(x.dtype, jnp.integer)]
        space = self._space() if whole else None
        if is_array(obs) and not isinstance(space, spaces.MultiDiscrete):
            return {}  # a lone `Box` of whole numbers is taken as numbers
        own = dict(_leaf_spaces(space))
        found = {name: _codes_of(own.get(name)) for name in whole if name != masks.MASK}
        return {name: x for name, x in found.items() if x}

    def _space(self) -> object:
        """An environment need not have one, nor one that can be made from traced parameters."""
        unknown = AttributeError, NotImplementedError, TypeError
        with suppress(*unknown), jax.ensure_compile_time_eval():
            return self.env.observation_space(self.env_params)
        return None


def is_array(obs: Obs) -> bool:
    return hasattr(obs, "shape")


def _leaf_spaces(space: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, object]]:
    parts = getattr(space, "spaces", space)
    if isinstance(parts, Mapping | tuple | list):
        for name, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
            yield from _leaf_spaces(part, (*path, str(name)))
    else:
        yield "/".join(path), space


def _codes_of(space: object) -> Codes | None:
    if hasattr(space, "nvec"):
        sizes, start = space.nvec, getattr(space, "start", 0)
    elif spaces.is_binary(space):
        return None
    elif spaces.is_discrete(space):
        sizes, start = space.n, spaces.first_value(space)
    elif spaces.is_box(space) and not any(
        isinstance(x, jax.core.Tracer) for x in (space.low, space.high)
    ):
        sizes = np.asarray(space.high, float) - np.asarray(space.low, float) + 1
        if not sizes.max() <= MOST_CODES:
            return None
        start = np.asarray(space.low, np.int32)
    else:
        return None
    sizes = np.atleast_1d(np.asarray(sizes, int))
    channels = sizes.reshape(-1, sizes.shape[-1]).max(0).tolist()
    return Codes(tuple(channels if len(set(channels)) > 1 else channels[:1]), start)
