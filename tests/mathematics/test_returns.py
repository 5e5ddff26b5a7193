import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import returns

REWARDS, VALUES, NEXT = np.array([[1.0, 2, 3], [4, 2, 6], [2, 8, 4]])
MIDDLE, NEVER = np.array([[0, 1, 0], [0, 0, 0]])
ENDINGS = [(MIDDLE, NEVER), (NEVER, MIDDLE), (MIDDLE, MIDDLE)]


def test_a_time_limit_keeps_the_bootstrap():
    advantages, targets = returns.gae(REWARDS, VALUES, NEXT, NEVER, MIDDLE, 0.5, 0.5)
    np.testing.assert_allclose([advantages, targets], [[-1, 4, -1], [3, 6, 5]])
    np.testing.assert_allclose(returns.n_step(REWARDS, NEXT, NEVER, MIDDLE, 0.5, 2), [4, 6, 5])


@pytest.mark.parametrize("truncated", [NEVER, MIDDLE])
def test_an_ending_drops_the_bootstrap(truncated):
    advantages, targets = returns.gae(REWARDS, VALUES, NEXT, MIDDLE, truncated, 0.5, 0.5)
    np.testing.assert_allclose([advantages, targets], [[-2, 0, -1], [2, 2, 5]])
    np.testing.assert_allclose(returns.n_step(REWARDS, NEXT, MIDDLE, truncated, 0.5, 2), [2, 2, 5])


@pytest.mark.parametrize("flags", ENDINGS)
def test_the_next_episode_has_no_effect(flags):
    def first_two(rewards):
        both = returns.gae(rewards, VALUES, NEXT, *flags, 0.5, 0.5)
        return np.array([*both, returns.n_step(rewards, NEXT, *flags, 0.5, 3)])[:, :2]

    np.testing.assert_array_equal(first_two(np.array([1.0, 2, 1000])), first_two(REWARDS))


@pytest.mark.parametrize("seed", range(8))
def test_returns_equal_their_sums_written_out(seed):
    rng = np.random.default_rng(seed)
    rewards, values, next_values = rng.normal(size=(3, 9, 4))
    terminated, truncated = rng.random((2, 9, 4)) < 0.15
    gamma, lam, n = rng.random(), rng.random(), int(rng.integers(1, 12))
    later = np.where(terminated, 0, next_values)
    errors = rewards + gamma * later - values

    advantages, targets = np.zeros((2, 9, 4))
    for t, b in np.ndindex(9, 4):
        last = next((k for k in range(t, 9) if terminated[k, b] or truncated[k, b]), 8)
        advantages[t, b] = sum((gamma * lam) ** (k - t) * errors[k, b] for k in range(t, last + 1))
        last = min(last, t + n - 1)
        targets[t, b] = sum(gamma ** (k - t) * rewards[k, b] for k in range(t, last + 1))
        targets[t, b] += gamma ** (last + 1 - t) * later[last, b]

    flags = [x.astype([bool, np.int32, np.float32][seed % 3]) for x in (terminated, truncated)]
    found = returns.gae(rewards, values, next_values, *flags, gamma, lam)
    np.testing.assert_allclose(found, [advantages, advantages + values], atol=1e-5)
    found = returns.n_step(rewards, next_values, *flags, gamma, n)
    np.testing.assert_allclose(found, targets, atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_q_lambda_and_vtrace_equal_plain_loops(seed):
    rng = np.random.default_rng(seed)
    rewards, values, next_values, log_ratios = rng.normal(size=(4, 9, 4))
    terminated, truncated = rng.random((2, 9, 4)) < 0.15
    gamma, lam, rho_clip, trace_clip = *rng.random(2), *rng.uniform(0.5, 2, 2)
    later = np.where(terminated, 0, next_values)
    rho, c = (np.minimum(np.exp(log_ratios), clip) for clip in (rho_clip, trace_clip))

    mixed, advantages, targets = np.zeros((3, 9, 4))
    for t, b in reversed(list(np.ndindex(9, 4))):
        cut = t == 8 or terminated[t, b] or truncated[t, b]
        blend = later[t, b] if cut else (1 - lam) * later[t, b] + lam * mixed[t + 1, b]
        mixed[t, b] = rewards[t, b] + gamma * blend
        error = rewards[t, b] + gamma * later[t, b] - values[t, b]
        trace = 0 if cut else gamma * lam * c[t, b] * (targets[t + 1, b] - values[t + 1, b])
        targets[t, b] = values[t, b] + rho[t, b] * error + trace
        following = later[t, b] if cut else targets[t + 1, b]
        advantages[t, b] = rho[t, b] * (rewards[t, b] + gamma * following - values[t, b])

    flags = [x.astype([bool, np.int32, np.float32][seed % 3]) for x in (terminated, truncated)]
    found = returns.q_lambda(rewards, next_values, *flags, gamma, lam)
    np.testing.assert_allclose(found, mixed, atol=1e-5)
    rest = log_ratios, gamma, lam, rho_clip, trace_clip
    found = returns.vtrace(rewards, values, next_values, *flags, *rest)
    np.testing.assert_allclose(found, [advantages, targets], atol=1e-4)


def test_q_lambda_and_vtrace_carry_no_gradient_and_refuse_other_shapes():
    def total(x):
        both = returns.vtrace(x, x, x, NEVER, MIDDLE, x, 0.5)
        return sum(both).sum() + returns.q_lambda(x, x, NEVER, MIDDLE, 0.5, 0.5).sum()

    assert not jax.grad(total)(REWARDS).any()
    with pytest.raises(AssertionError):
        returns.vtrace(REWARDS, VALUES, NEXT, NEVER, MIDDLE, REWARDS[:, None], 0.5)
    with pytest.raises(AssertionError):
        returns.q_lambda(REWARDS, NEXT[:, None], NEVER, MIDDLE, 0.5, 0.5)


def test_returns_carry_no_gradient():
    def total(x):
        advantages, targets = returns.gae(x, x, x, NEVER, NEVER, 0.9, 0.9)
        return (advantages + targets + returns.n_step(x, x, NEVER, NEVER, 0.9, 2)).sum()

    assert not jax.grad(total)(jnp.array(VALUES)).any()


def test_returns_refuse_to_broadcast():
    with pytest.raises(AssertionError):
        returns.gae(REWARDS, VALUES[:, None], NEXT, NEVER, NEVER, 0.5, 0.5)


@pytest.mark.parametrize(
    ("x", "expected"), [([5], [0]), ([2, 2, 2], [0, 0, 0]), ([1, 3], [-1, 1]), ([0.1] * 7, [0] * 7)]
)
def test_standardize_is_never_nan(x, expected):
    np.testing.assert_allclose(returns.standardize(jnp.array(x, float)), expected, atol=1e-6)


def test_standardize_leaves_out_what_is_masked():
    found = returns.standardize(jnp.array([1.0, 3, 1e6]), where=jnp.array([1, 1, 0], bool))
    np.testing.assert_allclose(found[:2], [-1, 1], atol=1e-6)
