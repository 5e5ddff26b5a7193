"""The policy and the value: an encoder, any memory, and the heads."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jax import Array

from jaxrl.distributions import Categorical, Distribution, MultiCategorical, Normal
from jaxrl.errors import InputError
from jaxrl.networks import foreign
from jaxrl.networks.encoders import MLP
from jaxrl.networks.layers import GRU, MinGRU, dense, features_first, features_last
from jaxrl.runtime.settings import setting

__all__: list[str] = []

Carry = Any
CELLS = {"gru": GRU, "mingru": MinGRU}


class Output(struct.PyTreeNode):
    """What a network makes of each step."""

    dist: Distribution
    value: Array  # [T, B]
    features: Array  # [T, B, F], the actor's last hidden layer


class ActorCritic(nn.Module):
    """A policy and a value, each on its own copy of `encoder` and its own memory, unless `shared`.

    The policy is `Categorical` over `num_actions`, or if `continuous` a `Normal` of that size
    whose deviations are learned and the same in every state. With `choices`, which add up to
    `num_actions`, it is a `MultiCategorical`. `gru` is the memory's width, 0 for none, and `cell`
    its kind. The encoder computes in `dtype`; the memory, the heads and the stored weights stay in
    float32.
    """

    num_actions: int = struct.field(metadata={"setting": False})
    continuous: bool = struct.field(default=False, metadata={"setting": False})
    encoder: nn.Module = MLP()
    gru: int = setting(0, 0, help="the memory's units; 0 for none")
    shared: bool = setting(False, help="one torso for the actor and the critic")
    cell: Literal["gru", "mingru"] = setting(
        "gru", kw_only=True, help="or mingru: all steps at once"
    )
    dtype: Literal["float32", "bfloat16"] = setting(
        "float32", kw_only=True, help="or bfloat16, for the encoder"
    )
    choices: tuple[int, ...] = struct.field(default=(), kw_only=True, metadata={"setting": False})

    def __post_init__(self) -> None:
        foreign.adopt(self, "encoder")
        super().__post_init__()

    @nn.nowrap
    def initial_carry(self, size: int) -> Carry:
        """Returns the memory of `size` environments that have seen nothing; `()` without any."""
        return tuple(jnp.zeros((size, self.gru)) for _ in self._towers() if self.gru)

    @nn.compact
    def __call__(
        self, carry: Carry, obs: Any, first: Array, train: bool = False, *, critic_obs: Any = None
    ) -> tuple[Carry, Output]:
        """Returns the carry after each step, `[T, B, ...]`, and the output.

        A critic with a torso of its own gets any `critic_obs` in place of `obs`.
        """
        if self.cell == "mingru" and not self.gru:
            raise InputError(f"network.cell={self.cell} needs --recurrent, or a network.gru width")

        def tower(call: Callable, own: Any) -> Array:
            carry, seen = own[0], own[1] if critic_obs is not None else obs
            x = features_first(call("", self.encoder, seen, train)).astype(jnp.float32)
            if not self.gru:
                return x
            cell = CELLS[self.cell](self.gru, parent=None)
            x = features_last(x, first.shape)
            return features_first(call(f"_{self.cell}", cell, carry, x, first))

        carries = carry if self.gru else [()] * len(self._towers())
        views = (None, None) if critic_obs is None else (obs, critic_obs)
        found = self._each_tower(tower, list(zip(carries, views, strict=False)))
        features = [features_last(x, first.shape) for x in found]
        return tuple(features) if self.gru else (), self._heads(features[0], features[-1])

    @nn.nowrap
    def _heads(self, actor: Array, critic: Array) -> Output:
        value = dense(1, 1.0, "value")(critic)[..., 0]
        return Output(self.distribution(actor), value, actor)

    @nn.nowrap
    def _each_tower(self, tower: Callable[[Callable, Any], Array], given: list[Any]) -> Any:
        """Returns `tower(call, x)` for each x `given`. They run as one batch, in half the launches.

        `call(suffix, module, *inputs)` applies the tower's copy of a module.
        """
        names = self._towers()
        scope: Any = self.scope
        if scope.mutable:  # variables are being made or changed, so each needs its own place

            def own(name: str, suffix: str, module: nn.Module, *inputs: Any) -> Array:
                return module.copy(name=name + suffix)(*inputs)

            return [tower(partial(own, name), x) for name, x in zip(names, given, strict=True)]

        def variables(name: str) -> dict[str, Any]:
            return {kind: x[name] for kind, x in self.variables.items() if name in x}

        def one(stored: Any, keys: Any, x: Any) -> Array:
            def call(suffix: str, module: nn.Module, *inputs: Any) -> Any:
                own = stored[suffix]
                if module is self.encoder:
                    own, inputs = jax.tree.map(narrow, (own, inputs))
                return module.copy(parent=None).apply(own, *inputs, rngs=keys)

            return tower(call, x)

        def narrow(x: Any) -> Any:
            return x.astype(self.dtype) if getattr(x, "dtype", None) == jnp.float32 else x

        each = [
            (
                {suffix: variables(name + suffix) for suffix in ("", f"_{self.cell}")},
                {kind: self.make_rng(kind) for kind in scope.rngs},
                x,
            )
            for name, x in zip(names, given, strict=True)
        ]
        if len(each) == 1:
            return [one(*each[0])]
        return jnp.unstack(jax.vmap(one)(*jax.tree.map(lambda *x: jnp.stack(x), *each)))

    def distribution(self, features: Array) -> Distribution:
        """Returns the policy for the actor's features. A subclass may shape it otherwise."""
        outputs = dense(self.num_actions, 0.01, "policy")(features)  # near uniform at first
        if self.choices:
            return MultiCategorical.of(outputs, self.choices)
        if not self.continuous:
            return Categorical(outputs)
        log_std = self.param("log_std", nn.initializers.zeros, (self.num_actions,))
        return Normal(outputs, jnp.broadcast_to(jnp.exp(log_std), outputs.shape))

    @nn.nowrap
    def _towers(self) -> tuple[str, ...]:
        return ("torso",) if self.shared else ("actor", "critic")
