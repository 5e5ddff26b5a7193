"""A small convolution and the dense layer's product after it: one kernel forwards, one backwards.

A pixel's features are made from its patch, and at once multiplied by that pixel's rows of the dense
layer. So the feature map, by far the network's largest array, never reaches the GPU's memory.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jax import Array

from jaxrl.fast.kernels.dense import BLOCKS, TILE, Layer, Weights, activated, places, times_slope
from jaxrl.fast.kernels.launch import floats, grouped, launch, padded, precision, with_gradient
from jaxrl.fast.matmul import convolve, project


@dataclass(frozen=True)
class Plan:
    """A tower's flat weights are the convolution's bias and kernel, and then the dense kernel."""

    side: int
    count: int  # of filters
    activation: str
    height: int
    width: int
    channels: int
    outputs: int
    towers: int
    samples: int = 0
    each: int = 1  # the tiles of a block, backwards
    tile: int = TILE
    precision: str = "tf32"

    def filters(self) -> Layer:
        """Returns the convolution as a layer, from a patch to a pixel's features."""
        return Layer(0, self.side**2 * self.channels, self.count, self.activation)

    def pixels(self) -> int:
        return self.height * self.width

    def in_filters(self) -> int:
        return (1 + self.filters().inputs) * self.count

    def in_dense(self) -> int:
        return self.pixels() * self.count * self.outputs

    def padded(self, size: int) -> int:
        return padded(size)


def fits(filters: Weights, dense: Array) -> bool:
    """Returns whether a tile's patches, features and outputs fit in a block's registers."""
    *patch, count = filters["kernel"].shape
    in_float32 = all(x.dtype == jnp.float32 for x in jax.tree.leaves((filters, dense)))
    return in_float32 and math.prod(patch) <= 128 and count <= 32 and dense.shape[1] <= 64


def products(
    towers: Sequence[tuple[Weights, Array]],
    activation: str,
    activate: Callable[[Array], Array],
    pictures: Array,
) -> Array:
    """Returns the towers' products, one above the other: `[outputs, N]`.

    A tower is a convolution of stride 1 that keeps the picture's size, the `activation`, and a
    dense kernel. `pictures` are `[N, height, width, channels]`.
    """
    (side, *_, count), outputs = towers[0][0]["kernel"].shape, towers[0][1].shape[1]
    _, height, width, channels = pictures.shape
    plan = Plan(side, count, activation, height, width, channels, outputs, len(towers))
    weights = jnp.concatenate([x.ravel() for x in jax.tree.leaves(towers)])
    plain = partial(_plain, plan, activate)

    def gradient(given: tuple[Array, Array], _: Array, by_y: Array) -> tuple[Array, Array]:
        by_filters, by_dense = grouped(partial(_launch, plan), [None, 0, 1], [0, 0])(*given, by_y)
        by_weights = jnp.hstack([by_filters.sum((0, 2)), by_dense.sum(0)]).ravel()
        return by_weights, jax.vjp(plain, *given)[1](by_y)[1]  # XLA drops this, unless it is read

    forward = grouped(partial(_launch, plan), [None, 0], [1])
    return with_gradient(lambda *given: forward(*given)[0], gradient, plain)(weights, pictures)


def _plain(plan: Plan, activate: Callable, weights: Array, pictures: Array) -> Array:
    found = []
    for own in weights.reshape(plan.towers, -1):
        bias, kernel, dense = jnp.split(own, [plan.count, plan.in_filters()])
        kernel = kernel.reshape(plan.side, plan.side, plan.channels, plan.count)
        x = jnp.moveaxis(convolve(kernel, pictures.swapaxes(0, 3), 1), 0, 2) + bias[:, None]
        found.append(project(dense.reshape(-1, plan.outputs), jax.lax.collapse(activate(x), 0, 3)))
    return jnp.concatenate(found)


def _launch(plan: Plan, weights: Array, pictures: Array, *by_y: Array) -> list[Array]:
    """Returns the products; or given `by_y`, each block's gradients by the two layers."""
    groups, samples = pictures.shape[:2]
    tiles, pixels = triton.cdiv(samples, plan.tile), plan.pixels()
    each = triton.cdiv(tiles, triton.cdiv(2 * BLOCKS, groups * plan.towers * pixels))
    plan = replace(plan, samples=samples, each=each, precision=precision())
    if not by_y:
        y = floats(groups, plan.towers * plan.outputs, samples)
        return launch(conv_forward, (groups * tiles, plan.towers), (weights, pictures), [y], plan)
    each_block = groups, triton.cdiv(tiles, each), plan.towers
    likes = floats(*each_block, pixels, plan.in_filters()), floats(*each_block, plan.in_dense())
    grid = groups * each_block[1], plan.towers, pixels
    return launch(conv_backward, grid, (weights, pictures, *by_y), likes, plan, warps=8)


@triton.jit
def conv_forward(weights, pictures, y, plan: tl.constexpr):
    """A block takes one tile of samples through every pixel."""
    tiles: tl.constexpr = (plan.samples + plan.tile - 1) // plan.tile
    group, tile = tl.program_id(0).to(tl.int64) // tiles, tl.program_id(0) % tiles
    weights, bias, kernel = _filters(weights, group, plan)
    to, kept = _outputs(group, tile, plan)
    total = tl.zeros(to.shape, tl.float32)
    for pixel in range(plan.pixels()):
        z = tl.dot(_patches(pictures, group, tile, pixel, plan), kernel, None, plan.precision)
        rows, real = _rows(pixel, plan)
        dense = tl.load(weights + plan.in_filters() + rows, real, 0.0)
        total = tl.dot(activated(z + bias, plan.filters()), dense, total, plan.precision)
    tl.store(y + to, total, kept)


@triton.jit
def conv_backward(weights, pictures, by_y, by_filters, by_dense, plan: tl.constexpr):
    """A block takes one pixel through several tiles, and so owns that pixel's dense rows."""
    blocks: tl.constexpr = (plan.samples - 1) // (plan.tile * plan.each) + 1
    block, pixel = tl.program_id(0).to(tl.int64), tl.program_id(2)
    group, own = block // blocks, block * plan.towers + tl.program_id(1)
    weights, bias, kernel = _filters(weights, group, plan)
    rows, real = _rows(pixel, plan)
    dense = tl.load(weights + plan.in_filters() + rows, real, 0.0)
    by_bias, by_kernel, by_rows = tl.zeros_like(bias), tl.zeros_like(kernel), tl.zeros_like(dense)
    for step in range(plan.each):
        tile = block % blocks * plan.each + step
        patches = _patches(pictures, group, tile, pixel, plan)
        z = tl.dot(patches, kernel, None, plan.precision) + bias
        features = activated(z, plan.filters())
        at, kept = _outputs(group, tile, plan)
        by = tl.load(by_y + at, kept, 0.0)
        by_rows = tl.dot(tl.trans(features), by, by_rows, plan.precision)
        by_features = tl.dot(by, tl.trans(dense), None, plan.precision)
        by_z = times_slope(by_features, z, features, plan.filters())
        by_bias += tl.sum(by_z, 0, keep_dims=True)
        by_kernel = tl.dot(tl.trans(patches), by_z, by_kernel, plan.precision)
    tl.store(by_dense + own * plan.in_dense() + rows, by_rows, real)
    by_filters += (own * plan.pixels() + pixel) * plan.in_filters()
    at_bias, in_bias, at_kernel, in_kernel = places(plan, plan.filters())
    tl.store(by_filters + at_bias[None, :], by_bias, in_bias[None, :])
    tl.store(by_filters + at_kernel, by_kernel, in_kernel)


@triton.jit
def _filters(weights, group, plan: tl.constexpr):
    """Returns where this block's tower begins, and its convolution's padded bias and kernel."""
    weights += (group * plan.towers + tl.program_id(1)) * (plan.in_filters() + plan.in_dense())
    bias, in_bias, kernel, in_kernel = places(plan, plan.filters())
    own = tl.load(weights + bias, in_bias, 0.0)[None, :]
    return weights, own, tl.load(weights + kernel, in_kernel, 0.0)


@triton.jit
def _patches(pictures, group, tile, pixel, plan: tl.constexpr):
    """Returns the numbers under the filter at a pixel, `[tile, patch]`; 0 beyond an edge."""
    samples = tile * plan.tile + tl.arange(0, plan.tile)[:, None]
    place = tl.arange(0, plan.padded(plan.filters().inputs))[None, :]
    row = pixel // plan.width + place // (plan.side * plan.channels) - (plan.side - 1) // 2
    column = pixel % plan.width + place // plan.channels % plan.side - (plan.side - 1) // 2
    real = (row >= 0) & (row < plan.height) & (column >= 0) & (column < plan.width)
    real = real & (place < plan.filters().inputs) & (samples < plan.samples)
    at = ((group * plan.samples + samples) * plan.height + row) * plan.width + column
    return tl.load(pictures + at * plan.channels + place % plan.channels, real, 0.0)


@triton.jit
def _rows(pixel, plan: tl.constexpr):
    """Returns the offsets of a pixel's padded rows of the dense kernel, and which are real."""
    features = tl.arange(0, plan.padded(plan.count))[:, None]
    outputs = tl.arange(0, plan.padded(plan.outputs))[None, :]
    offsets = (pixel * plan.count + features) * plan.outputs + outputs
    return offsets, (features < plan.count) & (outputs < plan.outputs)


@triton.jit
def _outputs(group, tile, plan: tl.constexpr):
    """Returns a tile's offsets in this tower's rows of the products, and which are real."""
    samples = tile * plan.tile + tl.arange(0, plan.tile)[:, None]
    outputs = tl.arange(0, plan.padded(plan.outputs))[None, :]
    rows = (group * plan.towers + tl.program_id(1)) * plan.outputs + outputs
    return rows * plan.samples + samples, (outputs < plan.outputs) & (samples < plan.samples)
