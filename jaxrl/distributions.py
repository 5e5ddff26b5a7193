"""Distributions over actions. They are pytrees, with any leading batch axes."""

import math

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

__all__ = ["Categorical", "Distribution", "Normal"]

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical(struct.PyTreeNode):
    """One of n actions, by `logits` `[..., n]`. A logit of −∞ rules its action out."""

    logits: Array

    def sample(self, key: Array) -> Array:
        """Returns a drawn action, `[...]`."""
        return jax.random.categorical(key, self.logits)

    def mode(self) -> Array:
        """Returns the likeliest action, `[...]`."""
        return jnp.argmax(self.logits, axis=-1)

    def log_prob(self, action: Array) -> Array:
        """Returns log π(action), `[...]`."""
        chex.assert_shape(action, self.logits.shape[:-1])
        # A mask, not an index: an index's gradient is a scatter, which is slow.
        chosen = jax.nn.one_hot(action, self.logits.shape[-1], dtype=bool, axis=0)
        return jnp.sum(jnp.where(chosen, self._log_probs(), 0), axis=0)

    def entropy(self) -> Array:
        """Returns −Σ π·log π, `[...]`."""
        log_probs = self._log_probs()
        return -jnp.sum(jnp.exp(log_probs) * jnp.where(log_probs == -jnp.inf, 0, log_probs), axis=0)

    def _log_probs(self) -> Array:
        """Returns `[n, ...]`: a CPU sums over a short last axis several times more slowly."""
        return jax.nn.log_softmax(jnp.moveaxis(self.logits, -1, 0), axis=0)


class Normal(struct.PyTreeNode):
    """A vector of independent Gaussians: `mean` is `[..., n]`, and `std` broadcasts to it."""

    mean: Array
    std: Array

    def sample(self, key: Array) -> Array:
        """Returns a drawn action, `[..., n]`."""
        return self.mean + self.std * jax.random.normal(key, self.mean.shape)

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


Distribution = Categorical | Normal
