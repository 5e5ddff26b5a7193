"""An ELU for a CPU, where XLA's expm1 would take a tenth of a curious agent's time."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array


def elu(x: Array) -> Array:
    if x.dtype != jnp.float32:
        return nn.elu(x)
    return jax.lax.platform_dependent(x, cpu=_elu, default=nn.elu)


@jax.custom_jvp
def _elu(x: Array) -> Array:
    """It is right to 1e-7, and its slope follows from its value."""
    return jnp.maximum(x, 0) + (jnp.exp(jnp.minimum(x, 0)) - 1)


@_elu.defjvp
def _elu_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = _elu(*primals)
    return y, tangents[0] * (jnp.minimum(y, 0) + 1)
