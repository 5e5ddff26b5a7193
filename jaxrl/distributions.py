"""Distributions over actions. They are pytrees, with any leading batch axes."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

__all__ = ["Categorical", "Distribution", "MultiCategorical", "Normal"]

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

    def masked(self, mask: Array) -> Self:
        """Returns the distribution over the actions where `mask`, `[..., n]`, is set.

        Where it allows none, as often at an episode's end, it is ignored.
        """
        chex.assert_equal_shape([mask, self.logits])
        legal = jnp.asarray(mask, bool) & (self.logits > -jnp.inf)
        legal |= ~legal.any(-1, keepdims=True)
        return self.replace(logits=jnp.where(legal, self.logits, -jnp.inf))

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


class MultiCategorical(struct.PyTreeNode):
    """k independent choices, by `logits` `[..., k, n]`. One of fewer values is padded with −∞."""

    logits: Array

    @classmethod
    def of(cls, logits: Array, sizes: Sequence[int]) -> Self:
        """Returns it for the choices' logits end to end, `[..., sum(sizes)]`."""
        return cls(pad_choices(logits, sizes, -jnp.inf))

    def sample(self, key: Array) -> Array:
        """Returns a drawn action, `[..., k]`."""
        return Categorical(self.logits).sample(key)

    def mode(self) -> Array:
        """Returns the likeliest action, `[..., k]`."""
        return Categorical(self.logits).mode()

    def log_prob(self, action: Array) -> Array:
        """Returns log π of all the choices together, `[...]`."""
        return Categorical(self.logits).log_prob(action).sum(-1)

    def entropy(self) -> Array:
        """Returns the entropy of all the choices together, `[...]`."""
        return Categorical(self.logits).entropy().sum(-1)

    def masked(self, mask: Array) -> Self:
        """Returns the distribution over the values where `mask`, `[..., k, n]`, is set."""
        return self.replace(logits=Categorical(self.logits).masked(mask).logits)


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


Distribution = Categorical | MultiCategorical | Normal


def pad_choices(x: Array, sizes: Sequence[int], fill: Any) -> Array:
    """Returns `[..., sum(sizes)]` as a row for each size, `[..., len(sizes), max(sizes)]`."""
    chex.assert_axis_dimension(x, -1, sum(sizes))
    if len(set(sizes)) == 1:
        return x.reshape(*x.shape[:-1], len(sizes), sizes[0])
    edges = [(0, 0)] * (x.ndim - 1)
    parts = jnp.split(x, np.cumsum(sizes)[:-1], axis=-1)
    rows = (
        jnp.pad(y, [*edges, (0, max(sizes) - y.shape[-1])], constant_values=fill) for y in parts
    )
    return jnp.stack(list(rows), axis=-2)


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
