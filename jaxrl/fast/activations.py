"""Activations by name. On a CPU, XLA's expm1 makes an ELU a tenth of a curious agent's time."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

__all__: list[str] = []


def apply(name: str, x: Array) -> Array:
    if name == "elu" and x.dtype == jnp.float32:
        return jax.lax.platform_dependent(x, cpu=_elu, default=nn.elu)
    if name == "relu":  # With no slope at 0, a new network could learn nothing from inputs of 0.
        return jnp.where(x < 0, 0, x)
    return getattr(nn, name)(x)


@jax.custom_jvp
def _elu(x: Array) -> Array:
    """It is right to 1e-7, and its slope follows from its value."""
    return jnp.maximum(x, 0) + (jnp.exp(jnp.minimum(x, 0)) - 1)


@_elu.defjvp
def _elu_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = _elu(*primals)
    return y, tangents[0] * (jnp.minimum(y, 0) + 1)
