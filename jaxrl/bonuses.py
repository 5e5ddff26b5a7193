"""The formulas of intrinsic rewards, as plain functions. Rollouts are `[T, B, ...]`.

An episodic one compares what a step led to with what its episode has shown before. It returns a
memory, which the next rollout's call takes.
"""

import math
from typing import Self

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.types import Obs
from jaxrl.utils import select

__all__ = [
    "Episodes",
    "disagreement",
    "e3b",
    "fingerprint",
    "modulator",
    "neighbours",
    "noveld",
    "pseudo_counts",
    "re3",
    "ride",
    "visits",
]


def disagreement(predictions: Array) -> Array:
    """Returns the variance among `[models, ..., F]`, as a mean over F (Pathak et al. 2019)."""
    return predictions.var(0).mean(-1)


def noveld(novelty: Array, next_novelty: Array, visits: Array, alpha: float = 0.5) -> Array:
    """Returns max(n' − α·n, 0), on an episode's first visit only (Zhang et al. 2021)."""
    chex.assert_equal_shape([novelty, next_novelty, visits])
    return jnp.maximum(next_novelty - alpha * novelty, 0) * (visits == 1)


def re3(features: Array, kept: Array, k: int = 3) -> Array:
    """Returns ln(1 + the distance to the k-th nearest of `kept`, `[M, F]`) (Seo et al. 2021)."""
    _, nearest = jax.lax.top_k(2 * _dot("...f,mf->...m", features, kept) - _square(kept), k)
    return jnp.log1p(jnp.sqrt(_square(features - kept[nearest[..., -1]])))


def ride(features: Array, next_features: Array, visits: Array) -> Array:
    """Returns ‖φ' − φ‖ / √visits (Raileanu and Rocktäschel 2020)."""
    chex.assert_equal_shape([features, next_features])
    return jnp.sqrt(_square(next_features - features) / visits)


def e3b(
    inverse: Array,
    features: Array,
    next_features: Array,
    first: Array,
    ridge: float = 0.1,
    *,
    where: Array | None = None,
) -> tuple[Array, Array]:
    """Returns the new C⁻¹, `[B, F, F]`, and φ'ᵀ·C⁻¹·φ', `[T, B]` (Henaff et al. 2022).

    C is `ridge`·I plus the episode's φ·φᵀ so far, this step's included. It is reset at `first`.
    """
    chex.assert_equal_shape([features, next_features])
    empty = jnp.eye(features.shape[-1], dtype=inverse.dtype) / ridge

    def advance(inverse: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        seen, new, first = step
        inverse = select(first, empty[None], inverse)
        u = (inverse * seen[:, None]).sum(-1)  # Sherman and Morrison's update
        inverse -= u[:, None] * u[..., None] / (1 + (u * seen).sum(-1))[:, None, None]
        return inverse, jnp.maximum((inverse * new[:, None] * new[..., None]).sum((1, 2)), 0)

    seen = features if where is None else features * where[..., None]
    return jax.lax.scan(advance, inverse, (seen, next_features, first))


def pseudo_counts(
    squares: Array, usual: Array, epsilon: float = 1e-4, cluster: float = 0.008, c: float = 1e-3
) -> Array:
    """Returns 1 / (√ΣK + c), as NGU does (Badia et al. 2020).

    The kernel K is ε / (max(d² / `usual` − `cluster`, 0) + ε). `squares` are the d² of
    `neighbours`, `[..., k]`, and `usual` is their running mean.
    """
    excess = jnp.maximum(squares / (usual + 1e-12) - cluster, 0)
    return 1 / (jnp.sqrt((epsilon / (excess + epsilon)).sum(-1)) + c)


def modulator(novelty: Array, mean: Array, deviation: Array, most: float = 5.0) -> Array:
    """Returns NGU's lifelong factor: 1 + the standardized novelty, from 1 to `most`."""
    return jnp.clip(1 + (novelty - mean) / (deviation + 1e-12), 1, most)


class Episodes(struct.PyTreeNode):
    """Each environment's last steps, `[size, B, ...]`."""

    items: Array
    current: Array  # whether a step belongs to the episode that is under way

    @classmethod
    def empty(cls, size: int, like: Array) -> Self:
        """Returns a memory for items such as `like`, `[T, B, ...]`."""
        items = jnp.zeros((size, *like.shape[1:]), like.dtype)
        return cls(items, jnp.zeros(items.shape[:2], bool))


def visits(
    memory: Episodes, codes: Array, next_codes: Array, first: Array, *, where: Array | None = None
) -> tuple[Episodes, Array]:
    """Returns the new memory, and how often the episode has now shown each of `next_codes`."""
    chex.assert_equal_shape([codes, next_codes, first])
    memory, items, earlier = _recall(memory, codes, first, where)
    return memory, 1 + (earlier & (next_codes[..., None] == items.T)).sum(-1)


def neighbours(
    memory: Episodes,
    features: Array,
    next_features: Array,
    first: Array,
    k: int = 10,
    *,
    where: Array | None = None,
) -> tuple[Episodes, Array]:
    """Returns the new memory, and the k least squared distances from each of `next_features` to
    the episode's `features` so far, `[T, B, k]`. Where it has had fewer, the rest are infinite."""
    chex.assert_equal_shape([features, next_features])
    memory, items, earlier = _recall(memory, features, first, where)
    closeness = 2 * _dot("tbf,mbf->tbm", next_features, items) - _square(items).T
    closest, _ = jax.lax.top_k(jnp.where(earlier, closeness, -jnp.inf), k)
    return memory, jnp.maximum(_square(next_features)[..., None] - closest, 0)


def fingerprint(obs: Obs) -> Array:
    """Returns 32 bits for each observation, an array or a tree, `[T, B]`. Equal ones share them."""

    def bits(x: Array) -> Array:
        x = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
        if jnp.issubdtype(x.dtype, jnp.floating):
            return jnp.where(x == 0, 0, x).astype(jnp.float32).view(jnp.uint32)  # −0 is 0
        return x.astype(jnp.uint32)

    x = jnp.concatenate([bits(leaf) for leaf in jax.tree.leaves(obs)], axis=-1)
    x += jnp.uint32(0x9E3779B9) * jnp.arange(1, x.shape[-1] + 1, dtype=jnp.uint32)
    for factor in (0x85EBCA6B, 0xC2B2AE35):  # each bit comes to bear on all the others
        x = (x ^ (x >> 16)) * jnp.uint32(factor)
    return (x ^ (x >> 16)).sum(-1, dtype=jnp.uint32)


def _recall(
    memory: Episodes, items: Array, first: Array, where: Array | None
) -> tuple[Episodes, Array, Array]:
    """Returns the new memory; all items, `[M, B, ...]`; and each step's episode's, `[T, B, M]`."""
    size, episode = len(memory.items), jnp.cumsum(first, axis=0)
    same = (episode[..., None] == episode.T) & jnp.tri(len(first), dtype=bool)[:, None]
    same = same if where is None else same & where.T
    earlier = jnp.concatenate([(episode == 0)[..., None] & memory.current.T, same], axis=-1)
    items = jnp.concatenate([memory.items, items])
    return Episodes(items[-size:], earlier[-1].T[-size:]), items, earlier


def _dot(axes: str, a: Array, b: Array) -> Array:
    """A distance is a small difference of such products, so an accelerator must not round them."""
    return jnp.einsum(axes, a, b, precision="highest")


def _square(x: Array) -> Array:
    return jnp.square(x).sum(-1)
