"""Distributions over actions. They are pytrees, with any leading batch axes."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

__all__ = ["Categorical", "Distribution", "Normal"]

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_FEW = 8


class Categorical(struct.PyTreeNode):
    """One of n actions, by `logits` `[..., n]`. A logit of −∞ rules its action out."""

    logits: Array

    def sample(self, key: Array) -> Array:
        """Returns a drawn action, `[...]`."""
        return self._shifted(self._noise(key))

    def mode(self) -> Array:
        """Returns the likeliest action, `[...]`."""
        return jnp.argmax(self.logits, axis=-1)

    def log_prob(self, action: Array) -> Array:
        """Returns log π(action), `[...]`."""
        chex.assert_shape(action, self.logits.shape[:-1])
        # A mask, not an index: an index's gradient is a scatter, which is slow.
        chosen = _parts(jax.nn.one_hot(action, self.logits.shape[-1], dtype=bool))
        pairs = zip(chosen, self._log_probs(), strict=True)
        return self._total(jnp.where(mask, x, 0) for mask, x in pairs)

    def entropy(self) -> Array:
        """Returns −Σ π·log π, `[...]`."""
        return -self._total(jnp.exp(x) * jnp.where(x == -jnp.inf, 0, x) for x in self._log_probs())

    def _noise(self, key: Array) -> Array:
        return jax.random.gumbel(key, self.logits.shape, self.logits.dtype)

    def _shifted(self, noise: Array) -> Array:
        scores = self.logits + noise
        if scores.shape[-1] > _FEW:
            return scores.argmax(-1)
        best, *others = jnp.unstack(scores, axis=-1)
        action = jnp.zeros(best.shape, int)
        for index, score in enumerate(others, 1):
            action, best = jnp.where(score > best, index, action), jnp.maximum(score, best)
        return action

    def _log_probs(self) -> list[Array]:
        parts = _parts(self.logits)
        top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, (x.max(0) for x in parts)))
        parts = [x - top for x in parts]
        log_total = jnp.log(_sum(map(jnp.exp, parts)))
        return [x - log_total for x in parts]

    def _total(self, parts: Iterable[Array]) -> Array:
        return _sum(parts).reshape(self.logits.shape[-2::-1]).T


class Normal(struct.PyTreeNode):
    """A vector of independent Gaussians: `mean` is `[..., n]`, and `std` broadcasts to it."""

    mean: Array
    std: Array

    def sample(self, key: Array) -> Array:
        """Returns a drawn action, `[..., n]`."""
        return self._shifted(self._noise(key))

    def mode(self) -> Array:
        """Returns the likeliest action, `[..., n]`."""
        return self.mean

    def log_prob(self, action: Array) -> Array:
        """Returns the log-density of the whole vector, `[...]`."""
        chex.assert_equal_shape([action, self.mean])
        deviations = (action - self.mean) / self.std
        return -jnp.sum(0.5 * deviations**2 + jnp.log(self.std) + _LOG_ROOT_TWO_PI, axis=-1)

    def entropy(self) -> Array:
        """Returns the entropy of the whole vector, `[...]`."""
        log_std = jnp.broadcast_to(jnp.log(self.std), self.mean.shape)
        return jnp.sum(0.5 + log_std + _LOG_ROOT_TWO_PI, axis=-1)

    def _noise(self, key: Array) -> Array:
        return jax.random.normal(key, self.mean.shape)

    def _shifted(self, noise: Array) -> Array:
        return self.mean + self.std * noise


Distribution = Categorical | Normal


def draw_ahead(like: Any, key: Array) -> Array | None:
    """Returns the noise of `sample(key)`, which needs only the shapes of a distribution.

    It is `None` for a user's own kind, and for many actions, whose noise would fill the memory.
    """
    small = type(like) is Categorical and like.logits.shape[-1] <= _FEW
    return like._noise(key) if small or type(like) is Normal else None


def sample(dist: Any, key: Array, noise: Array | None) -> Array:
    """Returns `dist.sample(key)`, given what `draw_ahead` made of that key."""
    return dist.sample(key) if noise is None else dist._shifted(noise)


def _parts(x: Array) -> list[Array]:
    """Returns `[..., n]` as `[n, N]`; if n is small row by row, so that sums over it fuse."""
    x = jnp.asarray(x).T.reshape(x.shape[-1], -1)
    return jnp.split(x, len(x)) if len(x) <= _FEW else [x]


def _sum(parts: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, (x.sum(0) for x in parts))
