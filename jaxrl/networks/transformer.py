"""A memory that attends to the episode's last steps."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from jaxrl.errors import InputError

GATE_BIAS = 2.0  # so that a new layer mostly passes its input on


class Transformer(nn.Module):
    """The gated Transformer-XL (Parisotto et al. 2020), with a learned bias for each distance.

    In each layer a step attends to itself and to the `window` steps before it, in its own episode.
    The carry holds each layer's standardized inputs at those steps, and then 1 where they are real.
    """

    width: int
    window: int
    layers: int
    heads: int

    @property
    def carry_shape(self) -> tuple[int, ...]:
        return self.layers, self.window, self.width + 1

    @nn.compact
    def __call__(self, carry: Array, x: Array, first: Array) -> tuple[Array, Array]:
        """Returns the features, `[T, B, width]`, and the carry after the last step."""
        if self.width % self.heads:
            raise InputError(f"network.heads={self.heads} must divide network.gru={self.width}")
        own = jnp.cumsum(first.T, axis=1, dtype=jnp.int32)  # each step's episode; the carry's is 0
        episodes = jnp.hstack([jnp.where(carry[:, 0, :, -1] > 0, 0, -1), own])
        distance = self.window + np.arange(len(x))[:, None] - np.arange(self.window + len(x))
        seen = (own[:, :, None] == episodes[:, None]) & (distance >= 0) & (distance <= self.window)
        real = (episodes == own[:, -1:])[:, len(x) :, None]

        x, kept = nn.Dense(self.width)(x.swapaxes(0, 1)), []
        for layer in range(self.layers):
            inputs = jnp.hstack([carry[:, layer, :, :-1].astype(x.dtype), jax.nn.standardize(x)])
            kept.append(jnp.dstack([inputs[:, len(first) :], real]).astype(carry.dtype))
            x = self._gate(x, self._attend(layer, inputs, distance, seen))
            hidden = nn.relu(nn.Dense(self.width)(jax.nn.standardize(x)))
            x = self._gate(x, nn.Dense(self.width)(hidden))
        return x.swapaxes(0, 1), jnp.stack(kept, axis=1)

    @nn.nowrap
    def _attend(self, layer: int, inputs: Array, distance: np.ndarray, seen: Array) -> Array:
        """`einsum` orders each product by its shapes, so a single step projects no old input."""
        size, initial = self.width // self.heads, nn.initializers.normal(self.width**-0.5)
        shape = 3, self.width, self.heads, size
        queries, keys, values = self.param(f"projections_{layer}", initial, shape, jnp.float32)
        table = self.heads, self.window + 1
        bias = self.param(f"distances_{layer}", nn.initializers.zeros, table, jnp.float32)
        asked = jnp.einsum("btd,dhk->bthk", inputs[:, self.window :], queries) * size**-0.5
        scores = jnp.einsum("bthk,dhk,bsd->bhts", asked, keys, inputs)
        scores += bias[:, distance.clip(0, self.window)]
        shares = jax.nn.softmax(jnp.where(seen[:, None], scores, -1e30))
        found = jnp.einsum("bhts,bsd,dhk->bthk", shares, inputs, values)
        return nn.Dense(self.width)(jax.lax.collapse(found, 2))

    @nn.nowrap
    def _gate(self, x: Array, y: Array) -> Array:
        """A GRU's update of the stream `x` by `y`, in place of their sum."""
        y = nn.relu(y)
        reset, update = jnp.split(nn.Dense(2 * self.width)(jnp.dstack([x, y])), 2, axis=-1)
        new = jnp.tanh(nn.Dense(self.width)(jnp.dstack([jax.nn.sigmoid(reset) * x, y])))
        return x + jax.nn.sigmoid(update - GATE_BIAS) * (new - x)
