import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import rollout
from jaxrl.core.normalization import Moments
from jaxrl.distributions import Normal
from jaxrl.utils import any_in_vmap
from toys import KEY, Counter, Params, always


def collect(env, policy, steps, envs=None, **options):
    envs = envs or rollout.start(env, Params(), KEY, 1)
    return rollout.collect(env, Params(), policy, KEY, envs, steps, **options)


def test_the_final_observation_is_kept():
    _, batch = collect(Counter(), always(0), 4)
    assert batch.obs.ravel().tolist() == [0, 1, 2, 0]
    assert batch.next_obs.ravel().tolist() == [1, 2, 3, 1]
    assert batch.first.ravel().tolist() == [1, 0, 0, 1]
    assert batch.truncated.ravel().tolist() == [0, 0, 1, 0]
    assert batch.episode_return.ravel().tolist() == [1, 2, 3, 1]
    assert not batch.terminated.any()


def test_only_the_environment_gets_the_clipped_action():
    def policy(key, carry, obs, first):
        action = jnp.full((1, 1), 3.0)
        return carry, action, Normal(jnp.zeros((1, 1)), jnp.ones(1)).log_prob(action), jnp.zeros(1)

    _, batch = collect(Counter(continuous=True), policy, 1)
    assert (batch.info["got"].item(), batch.action.item()) == (1, 3)
    assert batch.log_prob.item() == pytest.approx(-5.4189, abs=1e-4)


@pytest.mark.parametrize("reward", [np.int32(2), np.full(1, 2.0)])
def test_any_reward_becomes_one_float(reward):
    class Odd(Counter):
        def reward(self, *_):
            return jnp.asarray(reward)

    _, batch = collect(Odd(), always(0), 2)
    assert batch.reward.dtype == jnp.float32
    assert batch.reward.tolist() == [[2], [2]]


def test_a_paused_environment_waits_for_the_next_rollout():
    envs, batch = collect(Counter(), always(0), 7, pause=True)
    assert batch.valid.ravel().tolist() == [1, 1, 1, 0, 0, 0, 0]
    assert (batch.reward.sum(), batch.done.sum()) == (3, 1)
    _, batch = collect(Counter(), always(0), 2, envs, pause=True)
    assert batch.obs.ravel().tolist() == [0, 1]
    assert batch.first.ravel().tolist() == [1, 0]


def test_evaluation_does_not_favour_short_episodes():
    class Chosen(Counter):
        """Ends when the action is the time."""

        def step_env(self, key, state, action, params):
            obs, state, reward, _, info = super().step_env(key, state, action, params)
            return obs, state, reward, state.time == action, info

    def policy(key, carry, obs, first):
        return carry, jnp.array([1, 9]), jnp.zeros(2), jnp.zeros(2)

    assert rollout.evaluate(Chosen(), Params(99), policy, KEY, 2).tolist() == [1, 9]


@pytest.mark.parametrize("seed", range(3))
def test_moments_are_those_of_all_valid_steps(seed):
    rng = np.random.default_rng(seed)
    x, valid = rng.normal(100, 3, (4, 5, 6, 2)), rng.random((4, 5, 6)) < 0.7
    valid[seed] = False
    moments = Moments.empty((2,))
    for part, mask in zip(x, valid, strict=True):
        moments = moments.add(jnp.array(part), jnp.array(mask))
    np.testing.assert_allclose(moments.mean, x[valid].mean(0), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, x[valid].var(0), rtol=1e-4)


def test_any_in_vmap_keeps_a_branch_real_under_vmap():
    def branch(flag):
        return jax.lax.cond(any_in_vmap(flag), lambda: 1, lambda: 0)

    twice = jax.vmap(jax.vmap(branch))
    assert twice(jnp.zeros((2, 2), bool)).sum() == 0
    assert twice(jnp.array([[0, 0], [0, 1]], bool)).sum() == 4
