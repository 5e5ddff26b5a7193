"""The Bloch simulator's fast path: the product of many rotations, by interpolation.

Sample k turns by the vector (x[k], y[k], z), and the product is wanted for thousands of z. Over
n samples it oscillates no faster than exp(i·n·z/2), whatever x and y are, so a few Chebyshev
nodes fix it on a whole band. Short stretches are multiplied out on their few nodes, carried by a
constant matrix to the nodes of a longer stretch, multiplied again, and so on.

Under a gradient that varies, z is scale[k]·z + shift[k], and n becomes the sum of those scales.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

Quaternion = tuple[Array, ...]  # w, x, y, z

RADIX = 4  # how many stretches join at a time
MAX_FIRST_NODES = 64  # past these two, the arrays grow large and the plain scan is the way
MAX_NODES = 4096


class Plan(struct.PyTreeNode):
    """The constants for one number of samples and one set of z."""

    nodes: np.ndarray  # the z at which the samples are simulated
    steps: tuple[np.ndarray | None, ...]  # `[nodes, next nodes]` before each join, unless they stay
    panels: np.ndarray | None  # `[panels, nodes, z]`: each run of neighbours has its own nodes
    places: np.ndarray | None  # where each z is in the panels, unless they are in its order


def plan(samples: int, z: np.ndarray, most: float = 1.0, mean: float = 1.0) -> Plan | None:
    """Returns the plan for scales of that largest size and mean size, or None if it cannot pay."""
    return _plan(samples, z.tobytes(), most, mean)


def precession(z: ArrayLike, varying: Sequence[Array]) -> Array:
    """Returns each sample's z. `varying` is its scale and shift, or empty if those are 1 and 0."""
    return varying[0] * z + varying[1] if varying else jnp.asarray(z)


def compose(samples: Sequence[Array], plan: Plan) -> Quaternion:
    """Returns the product, `[..., len(z)]`, for x, y and any scale and shift, `[..., samples]`."""
    x, y, *varying = (v[..., None] for v in samples)
    z = precession(plan.nodes, varying)
    cos, sinc = _cos_and_sinc((x * x + y * y + z * z) / 4)
    turns = jnp.stack([cos, sinc * (x / 2), sinc * (y / 2), sinc * (z / 2)])
    for matrix in plan.steps:
        if matrix is not None:
            turns = jnp.matmul(turns, matrix, precision="highest")
        turns = _join(_join(turns))
    turns = turns.squeeze(-2)
    if plan.panels is not None:
        # With the panels first, each one's z stay side by side in memory.
        rows = turns.reshape(-1, *plan.panels.shape[:2]).swapaxes(0, 1)
        rows = jnp.matmul(rows, plan.panels, precision="highest")
        turns = rows.swapaxes(0, 1).reshape(*turns.shape[:-1], -1)
    return jnp.unstack(turns if plan.places is None else turns[..., plan.places])


def multiply(later: Quaternion, earlier: Quaternion) -> Quaternion:
    """Returns Hamilton's product: one rotation after another."""
    (a, b, c, d), (w, x, y, z) = later, earlier
    return (
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    )


def _join(turns: Array) -> Array:
    """Returns the products of neighbours in `[4, ..., stretches, nodes]`. An odd last one stays."""
    pairs = turns.shape[-2] // 2
    if not pairs:
        return turns
    both = turns[..., : 2 * pairs, :].reshape(*turns.shape[:-2], pairs, 2, -1)
    earlier, later = (jnp.unstack(half) for half in jnp.unstack(both, axis=-2))
    return jnp.concatenate([jnp.stack(multiply(later, earlier)), turns[..., 2 * pairs :, :]], -2)


@jax.custom_jvp
def _cos_and_sinc(square: Array) -> tuple[Array, Array]:
    """Returns cos h and sin h / h from h². On a CPU, XLA's own sine is far slower."""
    h = jnp.sqrt(jnp.maximum(square, 1))
    turns = jnp.round(h / math.pi)
    rest = h - turns * math.pi  # within ±π/2, where seven terms of the series are enough
    square = jnp.where(turns == 0, square, rest * rest)
    sign = 1 - 2 * (turns - 2 * jnp.floor(turns / 2))

    def series(first: int) -> float | Array:
        terms = [(-1) ** k / math.factorial(2 * k + first) for k in reversed(range(7))]
        return functools.reduce(lambda total, term: total * square + term, terms)

    return sign * series(0), jnp.where(turns == 0, 1, sign * rest / h) * series(1)


@_cos_and_sinc.defjvp
def _slopes(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    """Derivatives from the values, so that the series' terms need not be kept for the gradient."""
    (square,), (change,) = primals, tangents
    cos, sinc = _cos_and_sinc(square)
    near_zero = -1 / 6 + square * (1 / 60 - square / 1680)
    slope = jnp.where(square < 0.1, near_zero, (cos - sinc) / (2 * jnp.maximum(square, 0.1)))
    return (cos, sinc), (-sinc / 2 * change, slope * change)


@functools.lru_cache(32)
def _plan(samples: int, z_bytes: bytes, most: float, mean: float) -> Plan | None:
    z = np.frombuffer(z_bytes)
    if not (len(z) and np.isfinite(z).all()):
        return None
    low, high = z.min(), z.max()
    whole = samples * mean
    if _count(RADIX * most, high - low) > MAX_FIRST_NODES or _count(whole, high - low) > MAX_NODES:
        return None

    lengths = [RADIX]
    while lengths[-1] < samples:
        lengths.append(min(RADIX * lengths[-1], samples))
    sums = [min(n * most, whole) for n in lengths]
    counts = [8 * math.ceil(_count(n, high - low) / 8) for n in sums]  # whole CPU vectors
    levels = [_nodes(low, high, count) if count < len(z) else z for count in counts]
    panels = places = None
    if levels[-1] is not z:
        last, panels, places = _panels(whole, z, counts[-2] if len(counts) > 1 else samples)
        levels[-1] = last
    steps = [None if a is z else _matrix(a, b) for a, b in itertools.pairwise(levels)]
    return Plan(levels[0].astype(np.float32), (None, *steps), panels, places)


def _panels(samples: float, z: np.ndarray, before: int) -> tuple:
    """Returns the last nodes, and `Plan.panels` and `places`, for the cheapest number of panels."""
    order = np.argsort(-z, kind="stable")  # z falls as the offset rises

    def split(number: int) -> tuple[float, np.ndarray, int]:
        groups = np.pad(z[order], (0, -len(z) % number), "edge").reshape(number, -1)
        count = _count(samples, np.ptp(groups, axis=1).max())
        return count * (groups.size + number * RADIX * (before + 50)), groups, count

    _, groups, count = min(map(split, (1, 2, 4, 8, 16)), key=lambda option: option[0])
    nodes = [_nodes(group.min(), group.max(), count) for group in groups]
    in_order = groups.size == len(z) and (order == np.arange(len(z))).all()
    panels = np.stack([_matrix(*pair) for pair in zip(nodes, groups, strict=True)])
    return np.concatenate(nodes), panels, None if in_order else np.argsort(order)


def _count(samples: float, width: float) -> int:
    """Returns how many nodes fix a stretch's product to float32, on a band of z that wide."""
    reach = samples * width / 4
    return math.ceil(reach + 5 * reach ** (1 / 3) + 2)


def _nodes(low: float, high: float, count: int) -> np.ndarray:
    return (high + low) / 2 + (high - low) / 2 * np.cos(np.linspace(0, math.pi, count))


def _matrix(nodes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns the barycentric interpolation from Chebyshev nodes (Berrut and Trefethen 2004)."""
    weights = (-1.0) ** np.arange(len(nodes))
    weights[[0, -1]] /= 2
    gaps = targets - nodes[:, None]
    hits = gaps == 0
    terms = np.where(hits.any(0), hits, weights[:, None] / np.where(hits, 1, gaps))
    return (terms / terms.sum(0)).astype(np.float32)
