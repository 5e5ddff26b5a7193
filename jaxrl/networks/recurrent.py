"""Recurrent layers, which forget everything where an episode begins."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxrl.fast.recurrence import accumulate, recur
from jaxrl.networks.mlp import Dense, features_first, scaled


class GRU(nn.Module):
    """A gated recurrent layer (Cho et al. 2014) that forgets everything where `first` is set."""

    width: int

    @nn.compact
    def __call__(self, carry: Array, x: Array, first: Array) -> Array:
        """Returns the state after each step, `[T, B, width]`."""
        weights = self.param(
            "recurrent", nn.initializers.orthogonal(), (self.width, 3 * self.width)
        )
        # The inputs' share needs no state, so it is one product for all steps.
        driven = nn.Dense(3 * self.width, kernel_init=scaled(1.0))(x)
        return recur(weights, None, carry, driven, first)


class MinGRU(nn.Module):
    """h = (1 − z)·h + z·h̃, where z and h̃ follow from the input alone (Feng et al. 2024).

    So all steps are computed at once. It forgets everything where `first` is set.
    """

    width: int

    @nn.compact
    def __call__(self, carry: Array, x: Array, first: Array) -> Array:
        """Returns the state after each step, `[T, B, width]`."""
        both = Dense(2 * self.width, 1.0)(features_first(x))
        gate, new = jnp.split(both.reshape(-1, *first.T.shape), 2)
        gate = jax.nn.sigmoid(gate)
        return accumulate(jnp.where(first.T, 0, 1 - gate), gate * new, carry.T, axis=2).T
