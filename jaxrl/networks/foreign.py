"""Modules of Flax NNX and Equinox, as the Linen modules that the loop calls.

Weights become `params`, and other variables, such as a BatchNorm's, `batch_stats`.
"""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxrl.errors import InputError
from jaxrl.types import Carry, Params
from jaxrl.utils import is_key


class NNX(nn.Module):
    """The module that `make(rngs)` gives, as an encoder or as the whole network.

    It is called as ours are, on `[T, B, ...]`, with `train` only if it has that argument. It is in
    its training mode during updates, and in that of evaluation otherwise.
    """

    make: Callable[[Any], Any] = struct.field(metadata={"setting": False})

    @nn.nowrap
    def initial_carry(self, size: int) -> Carry:
        """Returns the module's own `initial_carry(size)`, or `()`."""
        from flax import nnx

        return _initial_carry(self.make(nnx.Rngs(0)), size)

    @nn.compact
    def __call__(self, *inputs: object) -> Any:
        from flax import nnx

        *arrays, train = inputs
        key = self.make_rng("params") if self.is_initializing() else jax.random.key(0)
        # Only while initializing is this module's arithmetic used; otherwise XLA drops it.
        kinds: Any = nnx.Param, nnx.RngState, ...
        split: Any = nnx.split
        graph, weights, rngs, rest = split(self.make(nnx.Rngs(key)), *kinds)
        weights, _ = _held(self, "params", weights)
        rest, keep = _held(self, "batch_stats", rest)
        if train:
            rngs = jax.tree.map(lambda x: _redrawn(self.make_rng("dropout"), x), rngs)
        module = nnx.merge(graph, weights, rngs, rest, copy=True)
        (module.train if train else module.eval)()
        found = module(*arrays, **({"train": train} if _takes(module, "train") else {}))
        if train:
            keep(split(module, *kinds)[3])
        return found


class Equinox(nn.Module):
    """The module that `make(key)` gives, as an encoder or as the whole network.

    An encoder is called on one observation at a time, under a `vmap` whose axis is named "batch".
    One that has an argument `train`, and a whole network, are called as ours are, on
    `[T, B, ...]`. Arguments `key` and `state` are given too, and with a `state` it returns
    `(result, state)`. Outside updates it is in its inference mode.
    """

    make: Callable[[Array], Any] = struct.field(metadata={"setting": False})

    @nn.nowrap
    def initial_carry(self, size: int) -> Carry:
        """Returns the module's own `initial_carry(size)`, or `()`."""
        return _initial_carry(self.make(jax.random.key(0)), size)

    @nn.compact
    def __call__(self, *inputs: object) -> Any:
        import equinox as eqx

        *arrays, train = inputs
        key = self.make_rng("params") if self.is_initializing() else jax.random.key(0)
        module, state = eqx.nn.make_with_state(self.make)(key)
        weights, fixed = eqx.partition(module, eqx.is_inexact_array)
        weights, _ = _held(self, "params", weights)
        state, keep = _held(self, "batch_stats", state)
        module = eqx.nn.inference_mode(eqx.combine(weights, fixed), not train)
        stateful = bool(jax.tree.leaves(state))

        def call(key: Array, *arrays: object) -> tuple[Any, Any]:
            named = {"key": key, "train": train}
            named = {name: x for name, x in named.items() if _takes(module, name)}
            if stateful:
                return module(*arrays, state=state, **named)
            return module(*arrays, **named), state

        key = self.make_rng("dropout") if train and _takes(module, "key") else key
        if len(arrays) > 1 or _takes(module, "train"):
            found, state = call(key, *arrays)
        else:
            steps = jax.tree.leaves(arrays)[0].shape[:2]
            flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), arrays)
            each = jax.vmap(call, out_axes=(0, None), axis_name="batch")
            found, state = each(jax.random.split(key, steps[0] * steps[1]), *flat)
            found = found.reshape(*steps, -1)
        if train:
            keep(state)
        return found


def adopt(owner: object, field: str) -> None:
    """Wraps an NNX or Equinox module in a frozen field. Each run starts from its weights."""
    module = getattr(owner, field, None)
    if isinstance(module, nn.Module):
        return
    nnx, eqx = sys.modules.get("flax.nnx"), sys.modules.get("equinox")
    if nnx and isinstance(module, nnx.Module):
        graph, variables = nnx.split(nnx.clone(module))
        merge = partial(nnx.merge, graph, variables, copy=True)
        object.__setattr__(owner, field, NNX(lambda rngs: merge(), parent=None))
    elif eqx and isinstance(module, eqx.Module):
        object.__setattr__(owner, field, Equinox(lambda key: module, parent=None))
    elif inspect.isfunction(module) or inspect.isclass(module):
        raise InputError(
            f"the {field} must be a module, not {module!r}; for a function that makes one, use "
            "jaxrl.networks.NNX(make) or Equinox(make)"
        )


def _held(
    owner: nn.Module, collection: str, fresh: Params
) -> tuple[Params, Callable[[Params], None]]:
    """Returns a tree like `fresh` from a collection, and a function that puts a new one there.

    Counters and flags are held as floats, as the loop differentiates by all that it holds.
    """
    paths, structure = jax.tree.flatten_with_path(fresh)
    names = [jax.tree_util.keystr(path, simple=True, separator="-") for path, _ in paths]
    kinds = [jnp.result_type(x) for _, x in paths]
    held = [
        owner.variable(collection, name, _inexact, x)
        for name, (_, x) in zip(names, paths, strict=True)
    ]

    def keep(new: Params) -> None:
        if owner.is_mutable_collection(collection):
            for variable, x in zip(held, jax.tree.leaves(new), strict=True):
                variable.value = _inexact(x)

    return jax.tree.unflatten(structure, map(jnp.astype, (x.value for x in held), kinds)), keep


def _inexact(x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    return x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(jnp.float32)


def _redrawn(key: Array, x: Array) -> Array:
    return jax.random.split(key, x.shape) if is_key(x) else x


def _takes(module: Callable, argument: str) -> bool:
    return argument in inspect.signature(type(module).__call__).parameters


def _initial_carry(module: object, size: int) -> Carry:
    return module.initial_carry(size) if hasattr(module, "initial_carry") else ()
