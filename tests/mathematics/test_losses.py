import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrl import losses
from jaxrl.distributions import Categorical, Normal
from toys import KEY

X = jnp.array([1.0, 3.0])


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "slope"),
    [(1.5, 2, -2.4, 0), (0.5, 2, -1, -1), (1.5, -2, 3, 3), (0.5, -2, 1.6, 0), (1, 2, -2, -2)],
)
def test_ppo_clips_only_the_moves_that_gain(ratio, advantage, loss, slope):
    rest = jnp.zeros(1), jnp.full(1, advantage, float), 0.2
    value, gradient = jax.value_and_grad(losses.ppo_clip)(jnp.log(jnp.full(1, ratio)), *rest)
    np.testing.assert_allclose([value, gradient[0]], [loss, slope], rtol=1e-6)


def test_the_plain_losses_have_their_signs_and_no_half():
    assert losses.policy_gradient(-X, X) == 5
    assert losses.value(X, 0 * X) == 5
    assert losses.value(X, X) == 0
    assert losses.entropy(X) == -2


def test_a_loss_is_a_mean_over_where():
    first, none = jnp.array([True, False]), jnp.zeros(2, bool)
    assert losses.value(X, 0 * X, where=first) == 1
    assert losses.policy_gradient(-X, X, where=first) == 1
    assert losses.ppo_clip(X, X, X, 0.2, where=first) == -1
    assert losses.entropy(X, where=first) == -1
    assert losses.value(X, 0 * X, where=none) == 0


def test_advantages_targets_and_old_probabilities_are_constant():
    def total(x):
        return losses.ppo_clip(X, x, x, 0.2) + losses.policy_gradient(X, x) + losses.value(X, x)

    assert not jax.grad(total)(X + 0.1).any()


@pytest.mark.parametrize(
    "call",
    [
        lambda y: losses.value(X, y),
        lambda y: losses.policy_gradient(X, y),
        lambda y: losses.ppo_clip(X, X, y, 0.2),
        lambda y: losses.entropy(X, where=y > 0),
        lambda y: losses.icm_error(X, y),
    ],
)
def test_shapes_never_broadcast(call):
    with pytest.raises(AssertionError):
        call(X[:, None])


def test_the_icm_loss_weighs_its_two_models():
    predicted, features = jnp.array([[1.0, 2]]), jnp.array([[1.0, 0]])
    np.testing.assert_allclose(losses.icm_error(predicted, features), [2])
    loss = losses.icm(predicted, features, jnp.zeros((1, 2)), jnp.array([1]), 0.2)
    assert loss == pytest.approx(0.9545, abs=1e-4)


def test_a_masked_action_is_never_drawn_and_harms_nothing():
    logits = jnp.array([0, 0, -jnp.inf])
    entropy, gradient = jax.value_and_grad(lambda x: Categorical(x).entropy())(logits)
    assert entropy == pytest.approx(np.log(2))
    assert jnp.isfinite(gradient).all()
    assert Categorical(logits).log_prob(jnp.array(0)) == pytest.approx(-np.log(2))
    assert set(Categorical(jnp.tile(logits, (1000, 1))).sample(KEY).tolist()) == {0, 1}


@pytest.mark.parametrize("seed", range(3))
def test_distributions_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    chances, actions = rng.dirichlet(np.ones(5), (2, 3)), rng.integers(5, size=(2, 3))
    categorical = Categorical(jnp.log(chances) + 7)
    chosen = np.take_along_axis(chances, actions[..., None], -1)[..., 0]
    np.testing.assert_allclose(categorical.log_prob(actions), np.log(chosen), atol=1e-5)
    np.testing.assert_allclose(categorical.entropy(), stats.entropy(chances, axis=-1), atol=1e-5)
    np.testing.assert_array_equal(categorical.mode(), chances.argmax(-1))

    (mean, x), std = rng.normal(size=(2, 3, 4)), rng.uniform(0.2, 2, 4)
    normal, theirs = Normal(jnp.array(mean), jnp.array(std)), stats.norm(mean, std)
    np.testing.assert_allclose(normal.log_prob(x), theirs.logpdf(x).sum(-1), rtol=1e-5)
    np.testing.assert_allclose(normal.entropy(), theirs.entropy().sum(-1), rtol=1e-5)


def test_samples_follow_their_distributions():
    chances = np.array([0.7, 0.2, 0.1])
    drawn = Categorical(jnp.tile(jnp.log(chances), (20_000, 1))).sample(KEY)
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, chances, atol=0.015)
    drawn = Normal(jnp.full((20_000, 1), 2.0), jnp.array(0.5)).sample(KEY)
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [2, 0.5], atol=0.015)
