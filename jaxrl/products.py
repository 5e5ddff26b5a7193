"""Layers' products, in the forms that a CPU does fastest. Accelerators keep XLA's own."""

import itertools
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

__all__: list[str] = []

NARROW = 4  # a matrix product costs as much for this many columns as for sixteen


def dot(x: Array, weights: Array, *_: Any, **__: Any) -> Array:
    """Returns `x @ weights`. It stands in for `lax.dot_general` in a dense layer."""
    inputs, outputs = weights.shape
    if inputs <= NARROW:
        return jax.lax.platform_dependent(x, weights, cpu=_by_rows, default=jnp.matmul)
    if 1 < outputs <= NARROW:
        return jax.lax.platform_dependent(x, weights, cpu=_by_columns, default=jnp.matmul)
    return x @ weights


@jax.custom_jvp
def _by_rows(x: Array, weights: Array) -> Array:
    """A sum of scaled rows, which XLA fuses with the activation."""
    return sum((x[..., i, None] * row for i, row in enumerate(weights)), jnp.zeros((), x.dtype))


_by_rows.defjvps(lambda dx, _, x, w: dx @ w, lambda dw, _, x, w: x @ dw)


def _by_columns(x: Array, weights: Array) -> Array:
    return jnp.stack([x @ column for column in weights.T], axis=-1)


def convolve(x: Array, kernel: Array, strides: Any, padding: str, **options: Any) -> Array:
    """Returns XLA's convolution, but on a CPU as a product of patches.

    There the convolution's own gradient is several times slower inside a `scan`.
    """

    def by_patches(x: Array, kernel: Array) -> Array:
        window = kernel.shape[:2]
        pads = jax.lax.padtype_to_pads(x.shape[1:3], window, strides, padding)
        x = jnp.pad(x, [(0, 0), *pads, (0, 0)])
        rows, columns = (x.shape[1 + axis] - window[axis] + 1 for axis in (0, 1))
        shifts = [
            x[:, i : i + rows : strides[0], j : j + columns : strides[1]]
            for i, j in itertools.product(*map(range, window))
        ]
        patches = jnp.concatenate(shifts, axis=-1)
        flat = jax.lax.collapse(patches, 0, 3) @ jax.lax.collapse(kernel, 0, 3)
        return flat.reshape(*patches.shape[:3], -1)

    xla = partial(jax.lax.conv_general_dilated, window_strides=strides, padding=padding, **options)
    return jax.lax.platform_dependent(x, kernel, cpu=by_patches, default=xla)
