import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn

from jaxrl import ICM, RND, Context, rollout
from toys import KEY, Counter, Params, always, tiny


class Doubled(nn.Module):
    """Features that can be worked out by hand."""

    def __call__(self, obs, train):
        return jnp.concatenate([2 * obs, 0 * obs], axis=-1)


def bonus_of_a_blank_model(icm, progress=0.0):
    env = Counter()
    _, batch = rollout.collect(
        env, Params(), always(0), KEY, rollout.start(env, Params(), KEY, 1), 4
    )
    rest = (), 0.0, progress, env.action_space(Params()), lambda obs: obs
    params, memory = icm.init(Context(KEY, (), (), *rest), batch)
    blank = jax.tree.map(jnp.zeros_like, params)  # it predicts zeros: the error is 2·next_obs²
    return icm.process(Context(KEY, blank, memory, *rest), batch)[1]


def test_the_bonus_reaches_the_reward_but_not_the_return():
    batch = bonus_of_a_blank_model(ICM(scale=0.5, normalize=False, encoder=Doubled()))
    assert batch.info["intrinsic"].ravel().tolist() == [1, 4, 9, 1]  # 9: it sees 2 → 3, not 2 → 0
    assert batch.reward.ravel().tolist() == [2, 5, 10, 2]
    assert batch.episode_return.ravel().tolist() == [1, 2, 3, 1]


def test_a_normalized_bonus_averages_its_scale():
    batch = bonus_of_a_blank_model(ICM(scale=0.5, encoder=Doubled()))
    np.testing.assert_allclose(batch.info["intrinsic"].ravel(), np.array([1, 4, 9, 1]) / 7.5)


def test_the_bonus_fades_as_training_goes():
    batch = bonus_of_a_blank_model(ICM(scale=0.5, normalize=False, encoder=Doubled()), 0.75)
    assert batch.info["intrinsic"].ravel().tolist() == [0.25, 1, 2.25, 0.25]


@pytest.mark.slow
def test_rnd_learns_to_copy_a_network_that_stays_fixed():
    agent = tiny(Counter(), normalize_obs=False).replace(stages=(RND(learning_rate=1e-2),))
    before = agent.init(KEY)
    after, metrics = agent.train(before, 100)
    assert metrics["rnd.bonus"][-1] < 0.1 * metrics["rnd.bonus"][0]
    assert optax.tree.norm(optax.tree.sub(after.params["rnd"][1], before.params["rnd"][1])) == 0


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, True])
def test_the_inverse_model_shapes_the_features(continuous):
    agent = tiny(Counter(continuous)).replace(stages=(ICM(beta=0.0),))
    before = agent.init(KEY)
    moved = optax.tree.sub(agent.train(before, 1)[0].params, before.params)
    parts = {"policy": moved["policy"], **moved["icm"]["params"]}
    trained = {name for name, part in parts.items() if optax.tree.norm(part) > 0}
    assert trained == {"features", "inverse", "inverse_hidden"}


@pytest.mark.slow
def test_what_repeats_becomes_boring():
    agent = tiny(Counter(), "ppo", True, **{"icm.normalize": False})
    bonus = agent.train(agent.init(KEY), 200)[1]["icm.bonus"]
    assert bonus[-20:].mean() < 0.1 * bonus[:5].mean()
