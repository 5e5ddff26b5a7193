"""Returns and advantages of time-major arrays `[T, ...]`. None of them carries a gradient.

`next_values[t]` is the value of what step t led to. `terminated` drops it, as nothing follows a
true ending. `truncated` keeps it, as a time limit is no ending. Either flag cuts the trace.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array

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

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        error, ended = step
        advantage = error + gamma * lam * jnp.where(ended, 0, later)
        return advantage, advantage

    ended = jnp.logical_or(terminated, truncated)
    _, advantages = jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, ended), reverse=True)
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
    centred = x - masked_mean(x, where)
    centred -= masked_mean(centred, where)  # else the mean's rounding error is scaled up to ±1
    return jax.lax.stop_gradient(centred / (jnp.sqrt(masked_mean(centred**2, where)) + 1e-8))


def _one_step(rewards: Array, next_values: Array, terminated: Array, gamma: float | Array) -> Array:
    return rewards + gamma * jnp.where(terminated, 0.0, next_values)
