"""The losses, distributions and buffer of the value-based and off-policy methods, by themselves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from jaxrl import Batch, Buffer, Context, losses
from jaxrl.distributions import ActionValues, TanhNormal
from toys import KEY


def test_the_huber_loss_is_scipys_and_its_gradient_the_clipped_error():
    errors, where = np.array([-3, -0.5, 0, 0.2, 2, 9.0]), np.arange(6) < 5

    def loss(values, targets):
        return losses.huber(values, targets, 1.5, where=where)

    np.testing.assert_allclose(
        loss(errors, 0 * errors), special.huber(1.5, errors[:5]).mean(), 1e-6
    )
    by_values, by_targets = jax.grad(loss, (0, 1))(errors, 0 * errors)
    np.testing.assert_allclose(by_values, where * errors.clip(-1.5, 1.5) / 5, 1e-6)
    assert not by_targets.any()
    with pytest.raises(AssertionError):
        losses.huber(errors, errors[:, None])


@pytest.mark.parametrize("seed", range(3))
def test_a_tanh_normal_has_the_density_and_entropy_of_its_draws(seed):
    mean, std, centre, radius = np.random.default_rng(seed).uniform(0.2, 1.2, 4)
    dist = TanhNormal(jnp.full((4000, 1), mean), jnp.array([std]), centre, radius)

    def below(action):
        return stats.norm.cdf(np.arctanh((action - centre) / radius), mean, std)

    def density(action):
        return (below(action + 1e-8) - below(action - 1e-8)) / 2e-8

    assert stats.kstest(np.ravel(dist.sample(KEY)).astype(float), below).pvalue > 1e-3
    assert below(float(dist.mode()[0, 0])) == pytest.approx(0.5, abs=1e-5)
    action, log_prob = dist.from_noise(jnp.linspace(-2, 2, 4000)[:, None])
    expected = np.log(density(np.ravel(action).astype(float)))
    np.testing.assert_allclose([log_prob, dist.log_prob(action)], [expected] * 2, atol=2e-3)
    edges = centre - radius + 1e-7, centre + radius - 1e-7
    entropy = integrate.quad(lambda x: special.entr(density(x)), *edges, epsabs=1e-4)[0]
    np.testing.assert_allclose(dist.entropy(), entropy, atol=2e-3)


def test_a_tanh_normal_stays_finite_at_its_bounds():
    def log_prob(mean):
        return TanhNormal(mean, jnp.ones(1)).from_noise(jnp.zeros(1))[1]

    value, slope = jax.value_and_grad(log_prob)(jnp.array([50.0]))
    np.testing.assert_allclose([value, *slope], [100 - np.log(4 * np.sqrt(2 * np.pi)), 2], 1e-6)
    assert np.isfinite(TanhNormal(jnp.zeros(2), jnp.ones(2)).log_prob(jnp.array([-1.0, 1.0])))


@pytest.mark.parametrize(("actions", "masked"), [(3, False), (4, True), (12, True)])
@pytest.mark.parametrize("epsilon", [0.0, 0.4, 1.0])
def test_action_values_play_epsilon_greedy_among_the_legal(actions, masked, epsilon):
    values = np.random.default_rng(actions).normal(size=actions).astype(np.float32)
    legal = (values < values.max()) & (values > values.min()) | (not masked)
    best = np.where(legal, values, -np.inf).argmax()
    chances = epsilon * legal / legal.sum() + (1 - epsilon) * (np.arange(actions) == best)
    dist = ActionValues(np.tile(values, (20_000, 1)), epsilon)
    dist = dist.masked(np.tile(legal, (20_000, 1))) if masked else dist
    each = np.arange(20_000) % actions

    shares = np.bincount(dist.sample(KEY), minlength=actions) / 20_000
    np.testing.assert_allclose(shares, chances, atol=0.012)
    assert not shares[chances == 0].any()
    np.testing.assert_allclose(np.exp(dist.log_prob(each)), chances[each], 1e-5)
    np.testing.assert_allclose(dist.entropy(), stats.entropy(chances), 1e-5)
    np.testing.assert_array_equal(dist.value_of(each), values[each])
    np.testing.assert_array_equal(dist.best_value(), values[best])


@pytest.mark.parametrize(
    ("envs", "steps", "size", "n"), [(3, 2, 23, 4), (4, 1, 20, 1), (2, 3, 1, 5)]
)
def test_the_buffer_samples_its_latest_steps_evenly_with_their_returns(envs, steps, size, n):
    rng, total, kept = np.random.default_rng(n), 9 * steps, steps * -(-size // (envs * steps))
    number = np.arange(total * envs).reshape(total, envs)  # a step's observation says which it is
    reward = rng.normal(size=number.shape).astype(np.float32)
    terminated, truncated = rng.random((2, *number.shape)) < 0.15
    first = np.roll(terminated | truncated, 1, axis=0)
    ones = np.ones_like(reward)
    history = Batch(
        *({"x": number}, first, (), number % 5, -ones, ones, reward, {"x": -number}),
        *(terminated, truncated, number % 7 > 0, ones, {"cost": 2 * reward}, ones, ones),
    )
    buffer = Buffer(size, batch_size=500, warmup=2 * envs * steps, info=("cost",))

    def rollout(update):
        return jax.tree.map(lambda x: x[update * steps : (update + 1) * steps], history)

    @jax.jit
    def sample(memory, update, batch):
        own = {"gamma": 0.5, "n_step": n, "minibatches": 2, "scale_rewards": lambda x: x - 1}
        key, made = jax.random.fold_in(KEY, update), update * envs * steps
        ctx = Context(key, (), memory, (), made, 0, None, None, updates=update, **own)
        return buffer.sample_batch(ctx, batch)

    _, memory = buffer.init(None, rollout(0))
    for update in range(9):
        memory, batch = jax.device_get(sample(memory, update, rollout(update)))
        found, end = jax.tree.map(lambda x: x[0], batch), (update + 1) * steps
        seen, counts = np.unique(found.obs["x"], return_counts=True)
        np.testing.assert_array_equal(seen, number[max(0, end - kept) : end].ravel())
        assert stats.chisquare(counts).pvalue > 1e-4

        at = np.divmod(found.obs["x"], envs)
        for name in ("first", "action", "reward", "terminated", "truncated"):
            np.testing.assert_array_equal(getattr(found, name), getattr(history, name)[at])
        np.testing.assert_array_equal(found.next_obs["x"], -found.obs["x"])
        np.testing.assert_array_equal(found.info["cost"], 2 * found.reward)
        np.testing.assert_array_equal(found.valid, history.valid[at] & (update > 0))
        expected = []
        for t, b in zip(*at, strict=True):
            last = t
            while last + 1 < min(t + n, end) and not (terminated[last, b] or truncated[last, b]):
                last += 1
            paid = sum(0.5 ** (k - t) * (reward[k, b] - 1) for k in range(t, last + 1))
            discount = 0 if terminated[last, b] else 0.5 ** (last + 1 - t)
            expected.append([paid, discount, -number[last, b]])
        window = [found.info[f"n_step_{x}"] for x in ("reward", "discount")]
        window.append(found.info["n_step_obs"]["x"])
        np.testing.assert_allclose(np.transpose(window), expected, atol=1e-5)
