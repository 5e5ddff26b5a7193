"""The policy and the value: an encoder, any memory, and the heads."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct
from jax import Array
from jax.tree_util import PyTreeDef

from jaxrl import spaces
from jaxrl.distributions import Categorical, Distribution, Joint, MultiCategorical, Normal
from jaxrl.errors import InputError
from jaxrl.fast import kernels
from jaxrl.networks import foreign, fused
from jaxrl.networks.leaves import Leaves
from jaxrl.networks.mlp import MLP, dense, features_first, features_last
from jaxrl.networks.protocol import Output
from jaxrl.networks.recurrent import GRU, MinGRU
from jaxrl.networks.transformer import Transformer
from jaxrl.settings import setting
from jaxrl.types import Carry, Obs, Params, Tree

CELLS = {"gru": GRU, "mingru": MinGRU}
Call = Callable[..., Array]  # (suffix, module, *inputs) applies one tower's copy of a module


class Head(NamedTuple):
    """What the policy of one space, or of one part of a tree, is made of."""

    size: int
    continuous: bool
    choices: tuple[int, ...]

    @classmethod
    def of(cls, space: spaces.Space) -> Self:
        return cls(spaces.action_size(space), spaces.is_box(space), spaces.choices(space))


class ActorCritic(nn.Module):
    """A policy and a value, each on its own copy of `encoder` and its own memory, unless `shared`.

    The policy is `Categorical` over `num_actions`, or if `continuous` a `Normal` of that size
    whose deviations are learned and the same in every state. With `choices`, which add up to
    `num_actions`, it is a `MultiCategorical`, and with `parts` a `Joint`; `for_space` sets these.
    `gru` is the memory's width, 0 for none, and `cell` its kind. `critic_hidden` takes the place
    of the encoder's `hidden` in the critic's copy. The encoder computes in `dtype`; the memory,
    the heads and the stored weights stay in float32.
    """

    num_actions: int = struct.field(metadata={"setting": False})
    continuous: bool = struct.field(default=False, metadata={"setting": False})
    encoder: nn.Module = MLP()
    gru: int = setting(0, 0, help="the memory's units; 0 for none")
    shared: bool = setting(False, help="one torso for the actor and the critic")
    cell: Literal["gru", "mingru", "transformer"] = setting(
        "gru", help="the memory: gru, mingru or transformer"
    )
    dtype: Literal["float32", "bfloat16"] = setting(
        "float32", help="the encoder's arithmetic: float32 or bfloat16"
    )
    kernels: Literal["plain", "fused"] = setting(
        "plain", help="plain, or fused for Triton's kernels on an NVIDIA GPU"
    )
    choices: tuple[int, ...] = struct.field(default=(), metadata={"setting": False})
    critic_hidden: tuple[int, ...] = setting(
        (), 1, help="the critic's widths, if not the encoder's"
    )
    initial_std: float = setting(
        1.0, 1e-6, help="a continuous action's first deviation, where its bounds are ±1"
    )
    window: int = setting(64, 1, 4096, help="the earlier steps that a transformer attends to")
    layers: int = setting(1, 1, 64, help="a transformer's layers")
    heads: int = setting(4, 1, help="a transformer's heads, which share the memory's units")
    parts: tuple[PyTreeDef, tuple[Head, ...]] | None = struct.field(
        default=None, metadata={"setting": False}
    )

    @classmethod
    def for_space(cls, space: spaces.Space, **fields: Any) -> Self:
        """Returns the network with the policy that an action space needs."""
        size, continuous, choices = Head.of(space)
        if spaces.is_tree(space):
            leaves, structure = jax.tree.flatten(spaces.tree(space))
            fields["parts"] = structure, tuple(map(Head.of, leaves))
        return cls(size, continuous, choices=choices, **fields)

    def __post_init__(self) -> None:
        if not isinstance(self.encoder, nn.Module):
            foreign.adopt(self, "encoder")
        super().__post_init__()

    @property
    def uses_kernels(self) -> bool:
        """Without Triton it does not, so that an agent from a GPU plays on any machine."""
        return self.kernels == "fused" and kernels.installed()

    @property
    def large_carry(self) -> bool:
        return self.cell == "transformer"

    @nn.nowrap
    def initial_carry(self, size: int) -> Carry:
        """Returns the memory of `size` environments that have seen nothing; `()` without any."""
        shape = self._transformer().carry_shape if self.large_carry else (self.gru,)
        return tuple(jnp.zeros((size, *shape)) for _ in self._towers() if self.gru)

    @nn.compact
    def __call__(
        self, carry: Carry, obs: Obs, first: Array, train: bool = False, *, critic_obs: Obs = None
    ) -> tuple[Carry, Output]:
        """Returns the carry after each step, `[T, B, ...]`, and the output.

        A critic with a torso of its own gets any `critic_obs` in place of `obs`.
        """
        if self.cell != "gru" and not self.gru:
            raise InputError(f"network.cell={self.cell} needs --recurrent, or a network.gru width")

        def tower(call: Call, encoder: nn.Module, own: tuple[Carry, Obs]) -> tuple[Array, Carry]:
            """Returns the features, and a transformer's carry. Any other's is its features."""
            carry, seen = own[0], own[1] if critic_obs is not None else obs
            x = features_first(call("", encoder, seen, train)).astype(jnp.float32)
            if not self.gru:
                return x, None
            inputs = carry, features_last(x, first.shape), first
            if self.large_carry:
                x, carry = call(f"_{self.cell}", self._transformer(), *inputs)
                return features_first(x), carry[None]
            cell = CELLS[self.cell](self.gru, parent=None)
            return features_first(call(f"_{self.cell}", cell, *inputs)), None

        carries = carry if self.gru else [()] * len(self._towers())
        views = (None, None) if critic_obs is None else (obs, critic_obs)
        with fused.layers() if self.uses_kernels else nullcontext():
            found = self._each_tower(tower, list(zip(carries, views, strict=False)), first.size)
        features = [features_last(x, first.shape) for x, _ in found]
        whole = self._in_one_kernel(obs) if self.uses_kernels and critic_obs is None else None
        if whole is not None:
            outputs = features_last(whole, first.shape)  # `features` are dropped, unless read
            return (), Output(self._policy(outputs[..., :-1]), outputs[..., -1], features[0])
        carries = [x for _, x in found] if self.large_carry else features
        return tuple(carries) if self.gru else (), self._heads(features[0], features[-1])

    @nn.nowrap
    def _transformer(self) -> Transformer:
        return Transformer(self.gru, self.window, self.layers, self.heads, parent=None)

    @nn.nowrap
    def _heads(self, actor: Array, critic: Array) -> Output:
        value = dense(1, 1.0, "value")(critic)[..., 0]
        return Output(self.distribution(actor), value, actor)

    @nn.nowrap
    def _in_one_kernel(self, obs: Obs) -> Array | None:
        """Returns the policy's outputs and then the value, if one kernel can run both towers."""
        simple = type(self) is ActorCritic and not self.gru and self.dtype == "float32"
        if not simple or self.critic_hidden or self.is_initializing():
            return None
        weights = self.variables["params"]
        heads = [weights["policy"], weights["value"]]
        if self.shared:
            heads = [jax.tree.map(lambda *x: jnp.concatenate(x, axis=-1), *heads)]
        return fused.towers(self.encoder, [weights.get(x) for x in self._towers()], heads, obs)

    @nn.nowrap
    def _each_tower(self, tower: Callable[..., tuple], given: list[Tree], size: int) -> list[tuple]:
        """Returns `tower(call, encoder, x)` for each x `given`, which holds `size` steps.

        Like towers run as one batch, in half the launches. For a single step they stay apart, so
        that an export can leave the critic out.
        """
        assert self.scope
        towers = list(zip(self._towers(), self._encoders(), given, strict=True))
        if self.scope.mutable:  # variables are being made or changed, so each needs its own place

            def as_child(name: str, suffix: str, module: nn.Module, *inputs: object) -> Array:
                return module.copy(name=name + suffix)(*inputs)

            return [tower(partial(as_child, name), encoder, x) for name, encoder, x in towers]

        def apply(
            variables: Params, keys: dict, suffix: str, module: nn.Module, *inputs: object
        ) -> Array:
            own = variables[suffix]
            if not suffix and self.dtype != "float32":
                own, inputs = jax.tree.map(partial(_narrow, self.dtype), (own, inputs))
            return cast(Array, module.copy(parent=None).apply(own, *inputs, rngs=keys))

        each, held = [], self.variables.items()
        for name, _, x in towers:
            variables = {
                suffix: {kind: own[name + suffix] for kind, own in held if name + suffix in own}
                for suffix in ("", f"_{self.cell}")
            }
            each.append(((variables, {kind: self.make_rng(kind) for kind in self.scope.rngs}), x))

        def run(encoder: nn.Module, own: tuple, x: Tree) -> tuple:
            return tower(partial(apply, *own), encoder, x)

        if len(each) == 1 or self.critic_hidden or size == 1:
            return [run(encoder, *x) for encoder, x in zip(self._encoders(), each, strict=True)]
        stacked = jax.tree.map(lambda *x: jnp.stack(x), *each)
        found = jax.vmap(partial(run, self.encoder))(*stacked)
        leaves, structure = jax.tree.flatten(found)
        return [jax.tree.unflatten(structure, x) for x in zip(*leaves, strict=True)]

    def distribution(self, features: Array) -> Distribution:
        """Returns the policy for the actor's features. A subclass may shape it otherwise."""
        return self._policy(dense(self.num_actions, 0.01, "policy")(features))  # near uniform

    @nn.nowrap
    def _policy(self, outputs: Array) -> Distribution:
        if not self.parts:
            return self._part(outputs, Head(self.num_actions, self.continuous, self.choices))
        structure, heads = self.parts
        each = jnp.split(outputs, np.cumsum([x.size for x in heads[:-1]], dtype=int), axis=-1)
        suffixes = (f"_{i}" for i in range(len(heads)))
        return Joint(jax.tree.unflatten(structure, map(self._part, each, heads, suffixes)))

    @nn.nowrap
    def _part(self, outputs: Array, head: Head, suffix: str = "") -> Distribution:
        if head.choices:
            return MultiCategorical.of(outputs, head.choices)
        if not head.continuous:
            return Categorical(outputs)
        initial = nn.initializers.constant(math.log(self.initial_std))
        log_std = self.param(f"log_std{suffix}", initial, (head.size,))
        return Normal(outputs, jnp.broadcast_to(jnp.exp(log_std), outputs.shape))

    @nn.nowrap
    def _towers(self) -> tuple[str, ...]:
        return ("torso",) if self.shared else ("actor", "critic")

    @nn.nowrap
    def _encoders(self) -> list[nn.Module]:
        if not self.critic_hidden:
            return [self.encoder] * len(self._towers())
        if self.shared:
            raise InputError(
                "network.critic_hidden needs a critic with a torso of its own, as PPO's has unless "
                "it is shared. SAC and TD3 take sac.critic.hidden and td3.critic.hidden"
            )
        return [self.encoder, _with_hidden(self.encoder, self.critic_hidden)]


def _with_hidden(encoder: nn.Module, hidden: tuple[int, ...]) -> nn.Module:
    if isinstance(encoder, Leaves):
        return encoder.copy(encoder=_with_hidden(encoder.encoder, hidden), parent=None)
    if not hasattr(encoder, "hidden"):
        raise InputError(
            f"network.critic_hidden replaces a field `hidden`, which {type(encoder).__name__} lacks"
        )
    return encoder.copy(hidden=hidden, parent=None)


def _narrow(dtype: str, x: Array) -> Array:
    return x.astype(dtype) if getattr(x, "dtype", None) == jnp.float32 else x
