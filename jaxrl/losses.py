"""Losses to minimise. Each is a mean over `where`, and refuses arrays of unequal shape.

Advantages, targets and old log-probabilities are held constant. The ICM's losses stop no gradient.
"""

import chex
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from jaxrl.distributions import Categorical
from jaxrl.utils import masked_mean

__all__ = ["entropy", "huber", "icm", "icm_error", "policy_gradient", "ppo_clip", "value"]


def ppo_clip(
    log_prob: Array,
    old_log_prob: Array,
    advantages: Array,
    clip: float | Array,
    *,
    where: Array | None = None,
) -> Array:
    """Returns the mean of −min(ρ·A, clip(ρ, 1 ± ε)·A), for ρ = π/π_old (Schulman et al. 2017)."""
    chex.assert_equal_shape([log_prob, old_log_prob, advantages])
    ratio = jnp.exp(log_prob - stop_gradient(old_log_prob))
    clipped = jnp.clip(ratio, 1 - clip, 1 + clip)
    advantages = stop_gradient(advantages)
    return -masked_mean(jnp.minimum(ratio * advantages, clipped * advantages), where)


def policy_gradient(log_prob: Array, advantages: Array, *, where: Array | None = None) -> Array:
    """Returns the mean of −log π(a|s)·A (Williams 1992)."""
    chex.assert_equal_shape([log_prob, advantages])
    return -masked_mean(log_prob * stop_gradient(advantages), where)


def value(
    values: Array, targets: Array, *, where: Array | None = None, weights: Array | None = None
) -> Array:
    """Returns the mean of (V − target)², with no factor ½, times any importance `weights`."""
    chex.assert_equal_shape([values, targets])
    return masked_mean(_weighted((values - stop_gradient(targets)) ** 2, weights), where)


def huber(
    values: Array,
    targets: Array,
    delta: float | Array = 1.0,
    *,
    where: Array | None = None,
    weights: Array | None = None,
) -> Array:
    """Returns the mean of e²/2 within ±δ and δ·(|e| − δ/2) beyond, for the TD error e = Q − target.

    Its gradient is the error, clipped to ±δ (Huber 1964; Mnih et al. 2015).
    """
    chex.assert_equal_shape([values, targets])
    errors = values - stop_gradient(targets)
    near = jnp.abs(errors) <= delta
    each = jnp.where(near, errors**2 / 2, delta * (jnp.abs(errors) - delta / 2))
    return masked_mean(_weighted(each, weights), where)


def entropy(entropies: Array, *, where: Array | None = None) -> Array:
    """Returns minus the mean entropy, so that adding it to a loss rewards a wide policy."""
    return -masked_mean(entropies, where)


def icm_error(predicted: Array, features: Array) -> Array:
    """Returns each step's mean square error over the last axis: `[..., F]` gives `[...]`."""
    chex.assert_equal_shape([predicted, features])
    return jnp.mean((predicted - features) ** 2, axis=-1)


def icm(
    predicted: Array,
    features: Array,
    action_logits: Array,
    actions: Array,
    beta: float | Array,
    *,
    where: Array | None = None,
) -> Array:
    """Returns the mean of β·`icm_error` + (1 − β)·cross-entropy (Pathak et al. 2017).

    `predicted` is the forward model's guess at the next `features`, and `action_logits` the
    inverse model's guess at `actions`.
    """
    error = icm_error(predicted, features)
    cross_entropy = -Categorical(action_logits).log_prob(actions)
    chex.assert_equal_shape([error, cross_entropy])
    return masked_mean(beta * error + (1 - beta) * cross_entropy, where)


def _weighted(terms: Array, weights: Array | None) -> Array:
    if weights is None:
        return terms
    chex.assert_equal_shape([terms, weights])
    return terms * stop_gradient(weights)
