"""Whole MLPs on one input: one kernel forwards, and one backwards.

A block of threads keeps a tower's weights at hand, and takes tiles of samples through all its
layers. The backward kernel makes the hidden layers again, so they never reach the GPU's memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jax import Array

from jaxrl.fast.kernels.launch import (
    floats,
    grouped,
    launch,
    padded,
    precision,
    roomy,
    tanh,
    with_gradient,
)
from jaxrl.fast.matmul import project

Weights = dict[str, Array]  # of a layer: a "bias", and a "kernel", `[inputs, outputs]`

TILE = 64  # samples
BLOCKS = 264  # two for each of an H100's multiprocessors


@dataclass(frozen=True)
class Layer:
    start: int  # of its bias in the flat weights, which its kernel follows
    inputs: int
    outputs: int
    activation: str  # or "none"


@dataclass(frozen=True)
class Plan:
    """All that is fixed when a kernel compiles. Triton reads tuples best through methods."""

    towers: tuple[tuple[Layer, ...], ...]
    weights: int
    samples: int
    each: int  # the tiles of a block
    tile: int
    precision: str

    def count(self) -> int:
        return len(self.towers)

    def depth(self, tower: int) -> int:
        return len(self.towers[tower])

    def layer(self, tower: int, index: int) -> Layer:
        return self.towers[tower][index]

    def row(self, tower: int) -> int:
        """Returns where a tower's outputs begin, among those of all."""
        return sum(x[-1].outputs for x in self.towers[:tower])

    def padded(self, size: int) -> int:
        return padded(size)


def fits(layers: Sequence[Weights]) -> bool:
    """Returns whether a tower's weights, with their padding, fit in shared memory."""
    sizes = [[*map(padded, x["kernel"].shape)] for x in layers]
    in_float32 = all(x.dtype == jnp.float32 for x in jax.tree.leaves(layers))
    return in_float32 and 0 < sum(a * b for a, b in sizes) <= (10_240 if roomy() else 6144)


def mlps(
    torsos: Sequence[Sequence[Weights]],
    heads: Sequence[Weights],
    activation: str,
    activate: Callable[[Array], Array],
    x: Array,
) -> Array:
    """Returns the towers' outputs for `[inputs, N]`, one above the other: `[outputs, N]`.

    A tower is a torso, with the `activation` after each layer, and any linear head. `activate` is
    that activation in JAX. Weights that come in their tree's order are, once packed, not copied.
    """
    parts = [(i, layer, activation) for i, torso in enumerate(torsos) for layer in torso]
    parts += [(i, head, "none") for i, head in enumerate(heads)]
    towers, start = [tuple[Layer, ...]() for _ in torsos], 0
    for i, own, kind in parts:
        inputs, outputs = own["kernel"].shape
        towers[i] += (Layer(start, inputs, outputs, kind),)
        start += (1 + inputs) * outputs
    weights = jnp.concatenate([x.ravel() for x in jax.tree.leaves((torsos, heads))])

    forward = grouped(partial(_launch, tuple(towers)), [None, 1], [1])
    backward = grouped(partial(_launch, tuple(towers)), [None, 1, 1], [0, 2])
    return with_gradient(
        lambda weights, x: forward(weights, x)[0],
        lambda given, _, by_y: tuple(x.sum(0) for x in backward(*given, by_y)),
        lambda weights, x: jnp.concatenate([_plain(own, activate, weights, x) for own in towers]),
    )(weights, x)


def _plain(tower: Sequence[Layer], activate: Callable, weights: Array, x: Array) -> Array:
    for layer in tower:
        own = weights[layer.start :][: (1 + layer.inputs) * layer.outputs]
        own = own.reshape(-1, layer.outputs)
        x = project(own[1:], x) + own[0, :, None]
        x = x if layer.activation == "none" else activate(x)
    return x


def _launch(towers: tuple, weights: Array, x: Array, *by_y: Array) -> list[Array]:
    """Returns the outputs; or given `by_y`, each block's gradient and each tower's by `x`."""
    (groups, length), (_, inputs, samples) = weights.shape, x.shape
    tiles = triton.cdiv(samples, TILE)
    each = triton.cdiv(tiles, triton.cdiv(BLOCKS, groups * len(towers)))
    plan = Plan(towers, length, samples, each, TILE, precision())
    grid = groups, triton.cdiv(tiles, each), len(towers)
    if not by_y:
        y = floats(groups, plan.row(len(towers)), samples)
        return launch(mlp_forward, grid, (weights, x), [y], plan)
    likes = floats(groups, grid[1], length), floats(groups, len(towers), inputs, samples)
    return launch(mlp_backward, grid, (weights, x, *by_y), likes, plan, warps=8)


@triton.jit
def mlp_forward(weights, x, y, plan: tl.constexpr):
    group = tl.program_id(0).to(tl.int64)
    weights += group * plan.weights
    x += group * plan.layer(0, 0).inputs * plan.samples
    y += group * plan.row(plan.count()) * plan.samples
    for tower in tl.static_range(plan.count()):
        if tl.program_id(2) == tower:
            _tower_forward(weights, x, y, plan, tower)


@triton.jit
def mlp_backward(weights, x, by_y, by_weights, by_x, plan: tl.constexpr):
    group = tl.program_id(0).to(tl.int64)
    weights += group * plan.weights
    x += group * plan.layer(0, 0).inputs * plan.samples
    by_y += group * plan.row(plan.count()) * plan.samples
    by_weights += (group * tl.num_programs(1) + tl.program_id(1)) * plan.weights
    by_x += (group * plan.count() + tl.program_id(2)) * plan.layer(0, 0).inputs * plan.samples
    for tower in tl.static_range(plan.count()):
        if tl.program_id(2) == tower:
            _tower_backward(weights, x, by_y, by_weights, by_x, plan, tower)


@triton.jit
def _tower_forward(weights, x, y, plan: tl.constexpr, tower: tl.constexpr):
    layers = _load(weights, plan, tower)
    for step in range(plan.each):
        at, real = _tile(step, plan, 0, plan.layer(tower, 0).inputs)
        values, _ = _through(tl.load(x + at, real, 0.0), layers, plan, tower)
        to, kept = _tile(step, plan, plan.row(tower), plan.layer(tower, -1).outputs)
        tl.store(y + to, values[plan.depth(tower)], kept)


@triton.jit
def _tower_backward(weights, x, by_y, by_weights, by_x, plan: tl.constexpr, tower: tl.constexpr):
    layers, by_biases, by_kernels = _load(weights, plan, tower), (), ()
    for i in tl.static_range(plan.depth(tower)):
        by_biases += (tl.zeros_like(layers[i][0]),)
        by_kernels += (tl.zeros_like(layers[i][1]),)
    for step in range(plan.each):
        at, real = _tile(step, plan, 0, plan.layer(tower, 0).inputs)
        values, sums = _through(tl.load(x + at, real, 0.0), layers, plan, tower)
        to, kept = _tile(step, plan, plan.row(tower), plan.layer(tower, -1).outputs)
        by, biases, kernels = tl.load(by_y + to, kept, 0.0), (), ()
        for i in tl.static_range(plan.depth(tower) - 1, -1, -1):
            by = times_slope(by, sums[i], values[i + 1], plan.layer(tower, i))
            biases = (by_biases[i] + tl.sum(by, 0),) + biases
            kernels = (tl.dot(tl.trans(values[i]), by, by_kernels[i], plan.precision),) + kernels
            by = tl.dot(by, tl.trans(layers[i][1]), None, plan.precision)
        by_biases, by_kernels = biases, kernels
        tl.store(by_x + at, by, real)
    for i in tl.static_range(plan.depth(tower)):
        bias, in_bias, kernel, in_kernel = places(plan, plan.layer(tower, i))
        tl.store(by_weights + bias, by_biases[i], in_bias)
        tl.store(by_weights + kernel, by_kernels[i], in_kernel)


@triton.jit
def _through(x, layers, plan: tl.constexpr, tower: tl.constexpr):
    """Returns a tile's values before and after each layer, and those before each activation."""
    values, sums = (x,), ()
    for i in tl.static_range(plan.depth(tower)):
        sums += (tl.dot(values[i], layers[i][1], None, plan.precision) + layers[i][0][None, :],)
        values += (activated(sums[i], plan.layer(tower, i)),)
    return values, sums


@triton.jit
def activated(z, layer: tl.constexpr):
    if layer.activation == "tanh":
        z = tanh(z)
    elif layer.activation == "relu":
        z = tl.where(z < 0, 0.0, z)
    elif layer.activation == "elu":
        z = tl.where(z < 0, tl.exp(z) - 1, z)
    elif layer.activation == "silu":
        z *= tl.sigmoid(z)
    else:
        tl.static_assert(layer.activation == "none")
    return z


@triton.jit
def times_slope(by, z, value, layer: tl.constexpr):
    if layer.activation == "tanh":
        by *= 1 - value * value
    elif layer.activation == "relu":
        by = tl.where(z < 0, 0.0, by)
    elif layer.activation == "elu":
        by *= tl.minimum(value, 0) + 1
    elif layer.activation == "silu":
        by *= value + tl.sigmoid(z) * (1 - value)
    return by


@triton.jit
def _load(weights, plan: tl.constexpr, tower: tl.constexpr):
    """Returns each layer's bias and kernel, padded with zeros."""
    layers = ()
    for i in tl.static_range(plan.depth(tower)):
        bias, in_bias, kernel, in_kernel = places(plan, plan.layer(tower, i))
        own = tl.load(weights + bias, in_bias, 0.0), tl.load(weights + kernel, in_kernel, 0.0)
        layers += (own,)
    return layers


@triton.jit
def places(plan: tl.constexpr, layer: tl.constexpr):
    """Returns the offsets of a padded layer's bias and kernel, and which of each are real."""
    inputs = tl.arange(0, plan.padded(layer.inputs))[:, None]
    outputs = tl.arange(0, plan.padded(layer.outputs))
    bias, real = layer.start + outputs, outputs < layer.outputs
    kernel = bias[None, :] + (1 + inputs) * layer.outputs
    return bias, real, kernel, real[None, :] & (inputs < layer.inputs)


@triton.jit
def _tile(step, plan: tl.constexpr, first: tl.constexpr, count: tl.constexpr):
    """Returns a tile's offsets in `count` rows of `[rows, N]`, transposed; and which are real."""
    samples = (tl.program_id(1) * plan.each + step) * plan.tile + tl.arange(0, plan.tile)[:, None]
    rows = tl.arange(0, plan.padded(count))[None, :]
    offsets = (first + rows).to(tl.int64) * plan.samples + samples
    return offsets, (rows < count) & (samples < plan.samples)
