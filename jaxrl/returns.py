"""Returns and advantages of time-major arrays `[T, ...]`. None of them carries a gradient.

`next_values[t]` is the value of what step t led to. `terminated` drops it, as nothing follows a
true ending. `truncated` keeps it, as a time limit is no ending. Either flag cuts the trace.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.fast.recurrence import accumulate
from jaxrl.utils import masked_mean

__all__ = ["gae", "n_step", "standardize"]


def gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    gamma: float | Array,
    lam: float | Array,
) -> tuple[Array, Array]:
    """Returns the advantages A and the value targets A + V, each `[T, ...]`.

    A_t = δ_t + γλ·A_{t+1}, with δ_t = r_t + γ·V'_t − V_t (Schulman et al. 2016).
    """
    chex.assert_equal_shape([rewards, values, next_values, terminated, truncated])
    errors = _one_step(rewards, next_values, terminated, gamma) - values
    decay = jnp.where(jnp.logical_or(terminated, truncated), 0, gamma * lam).astype(errors.dtype)
    advantages = accumulate(*jax.lax.stop_gradient((decay, errors)), reverse=True)
    return jax.lax.stop_gradient((advantages, advantages + values))


def n_step(
    rewards: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    gamma: float | Array,
    n: int,
) -> Array:
    """Returns the targets r_t + … + γⁿ⁻¹·r_{t+n−1} + γⁿ·V'_{t+n−1}, `[T, ...]` (Mnih et al. 2016).

    A window ends early with its episode, or with the array. `n` is static.
    """
    chex.assert_equal_shape([rewards, next_values, terminated, truncated])
    chex.assert_scalar_positive(n)
    one_step = _one_step(rewards, next_values, terminated, gamma)
    ended = jnp.logical_or(terminated, truncated).at[-1].set(True)

    def lengthen(_: int, targets: Array) -> Array:
        return jnp.where(ended, one_step, rewards + gamma * jnp.roll(targets, -1, axis=0))

    return jax.lax.stop_gradient(jax.lax.fori_loop(1, min(n, len(rewards)), lengthen, one_step))


def standardize(x: Array, *, where: Array | None = None) -> Array:
    """Returns (x − mean) / (population deviation + 1e-8), with both taken over `where`."""
    centred, deviation = centre(x, where)
    return centred / (deviation + 1e-8)


def centre(x: Array, where: Array | None) -> tuple[Array, Array]:
    """Returns x − mean, and the population deviation."""
    centred = jax.lax.stop_gradient(x - masked_mean(x, where))
    rounding = masked_mean(centred, where)  # of the mean, which must not be scaled up to ±1
    variance = jnp.maximum(masked_mean(centred**2, where) - rounding**2, 0)
    return centred - rounding, jnp.sqrt(variance)


def _one_step(rewards: Array, next_values: Array, terminated: Array, gamma: float | Array) -> Array:
    return rewards + gamma * jnp.where(terminated, 0.0, next_values)
