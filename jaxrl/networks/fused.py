"""Runs our encoders and GRUs as GPU kernels, on the same weights, where they are small enough."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.linen.module import InterceptorContext
from jax import Array

from jaxrl.networks.conv import Conv
from jaxrl.networks.mlp import MLP, activate, features_first, features_last, floats
from jaxrl.networks.recurrent import GRU
from jaxrl.types import Obs, Params


def layers() -> AbstractContextManager:
    """Returns a context in which each `MLP`, `Conv` and `GRU` that fits runs as kernels."""
    return nn.intercept_methods(_intercept)


def towers(
    encoder: nn.Module, torsos: Sequence[Params], heads: Sequence[Params], obs: Obs
) -> Array | None:
    """Returns `[outputs, B · T]` of an encoder's copies, with any heads, if they fit a kernel."""
    if type(encoder) not in (MLP, Conv) or not encoder.hidden or encoder.norm != "none":
        return None
    from jaxrl.fast.kernels import dense

    name = encoder.activation
    plain = partial(activate, activation=name, norm="none", train=False)
    if type(encoder) is Conv:
        x, each = _convolved(encoder, torsos, plain, obs)
    else:
        x = features_first(floats(encoder, obs).reshape(*obs.shape[:2], -1)).astype(jnp.float32)
        each = [] if encoder.dropout else [_layers(own) for own in torsos]
    if not (each and all(dense.fits([*each[0], *own]) for own in [[x] for x in heads] or [[]])):
        return None
    return dense.mlps(each, heads, name, plain, x)


def _layers(mlp: Params) -> list[Params]:
    return [mlp[f"Dense_{i}"] for i in range(len(mlp))]


def _convolved(
    encoder: Conv, torsos: Sequence[Params], plain: Callable, obs: Obs
) -> tuple[Array, list[list[Params]]]:
    """Returns all towers' first dense products, and the layers that finish each; or no layers."""
    from jaxrl.fast.kernels import conv

    if len(encoder.channels) != 1 or encoder.stride != 1:
        return obs, []
    each = [_layers(own["MLP_0"]) for own in torsos]
    fronts = [(own["Conv_0"], x[0]["kernel"]) for own, x in zip(torsos, each, strict=True)]
    if not conv.fits(*fronts[0]):
        return obs, []
    pictures = encoder.pictures(obs, fronts[0][0]).astype(jnp.float32).swapaxes(0, 1)
    x = conv.products(fronts, encoder.activation, plain, jax.lax.collapse(pictures, 0, 2))
    # A first layer has only its bias and activation left, so its kernel picks out its own rows.
    for layers, own_rows in zip(each, np.hsplit(np.eye(len(x)), len(each)), strict=True):
        layers[0] = {"bias": layers[0]["bias"], "kernel": own_rows.astype(np.float32)}
    return x, each


def _intercept(call: Callable, args: tuple, kwargs: dict, context: InterceptorContext) -> object:
    module, found = context.module, None
    watched = module.is_initializing() or module.is_mutable_collection("intermediates")
    if context.method_name == "__call__" and args and not watched:
        weights = module.variables.get("params", {})
        if type(module) is GRU:
            found = _gru(weights, *args, **kwargs)
        elif (x := towers(module, [weights], [], args[0])) is not None:
            found = features_last(x, args[0].shape[:2])
    return call(*args, **kwargs) if found is None else found


def _gru(weights: Params, carry: Array, x: Array, first: Array) -> Array | None:
    from jaxrl.fast.kernels import gru

    driven = x @ weights["Dense_0"]["kernel"] + weights["Dense_0"]["bias"]
    if not (gru.fits(weights["recurrent"]) and carry.dtype == driven.dtype == jnp.float32):
        return None
    return gru.recur(weights["recurrent"], carry, driven, first)
