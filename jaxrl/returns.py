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

__all__ = ["gae", "n_step", "q_lambda", "standardize", "vtrace"]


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

    `A_t = δ_t + γλ·A_{t+1}`, with `δ_t = r_t + γ·V'_t − V_t` (Schulman et al. 2016).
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


def q_lambda(
    rewards: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    gamma: float | Array,
    lam: float | Array,
) -> Array:
    """Returns the targets of Q(λ), `[T, ...]`, where `next_values` are max_a Q(s', a).

    `G_t = r_t + γ·((1 − λ)·V'_t + λ·G_{t+1})`, whatever action came next (Peng and Williams 1996).
    """
    chex.assert_equal_shape([rewards, next_values, terminated, truncated])
    ended = jnp.logical_or(terminated, truncated).at[-1].set(True)
    own = _one_step(rewards, jnp.where(ended, 1, 1 - lam) * next_values, terminated, gamma)
    decay = jnp.where(ended, 0, gamma * lam).astype(own.dtype)
    return accumulate(*jax.lax.stop_gradient((decay, own)), reverse=True)


def vtrace(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    log_ratios: Array,
    gamma: float | Array,
    lam: float | Array = 1.0,
    rho_clip: float | Array = 1.0,
    trace_clip: float | Array = 1.0,
) -> tuple[Array, Array]:
    """Returns the advantages ρ_t·(r_t + γ·v_{t+1} − V_t) and the targets v (Espeholt et al. 2018).

    `v_t − V_t = ρ_t·δ_t + γλ·c_t·(v_{t+1} − V_{t+1})`. `log_ratios` are log π − log π_behaviour,
    and ρ and c are the ratio, at most `rho_clip` and `trace_clip`. Where the trace is cut, `V'_t`
    stands for `v_{t+1}`.
    """
    chex.assert_equal_shape([rewards, values, next_values, terminated, truncated, log_ratios])
    ended, ratios = jnp.logical_or(terminated, truncated).at[-1].set(True), jnp.exp(log_ratios)
    rho = jnp.minimum(ratios, rho_clip)
    errors = rho * (_one_step(rewards, next_values, terminated, gamma) - values)
    decay = jnp.where(ended, 0, gamma * lam * jnp.minimum(ratios, trace_clip)).astype(errors.dtype)
    targets = values + accumulate(*jax.lax.stop_gradient((decay, errors)), reverse=True)
    following = jnp.where(ended, next_values, jnp.roll(targets, -1, axis=0))
    advantages = rho * (_one_step(rewards, following, terminated, gamma) - values)
    return jax.lax.stop_gradient((advantages, targets))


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
