"""The adapter for gymnax's older form, and the resets that all adapters share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces

from jaxrl import rollout
from jaxrl.envs.adapters import FiveValues
from toys import KEY, Params, always, assert_trees_close


class Fuse:
    """Burns for 1 to 4 steps, and shows how many are left. It has only the older `step`."""

    default_params = Params()

    def action_space(self, params):
        return spaces.Discrete(1)

    def reset(self, key, params):
        left = jax.random.randint(key, (), 1, 5)
        return left * 1.0, (left, 0)

    def step(self, key, state, action, params):
        left, time = state[0] - 1, state[1] + 1
        return (
            left * 1.0,
            (left, time),
            1.0,
            (left == 0) | (time >= params.max_steps_in_episode),
            {},
        )


class BareFuse(Fuse):
    reset_env, step_env = Fuse.reset, Fuse.step


def play(env):
    envs = rollout.start(env, Params(), KEY, 72)
    return rollout.collect(env, Params(), always(0), KEY, envs, 12)[1]


@pytest.mark.parametrize("kind", [Fuse, BareFuse])
def test_an_ending_is_told_from_the_time_limit_even_on_its_step(kind):
    batch = jax.device_get(jax.jit(play, static_argnums=0)(FiveValues(kind())))
    np.testing.assert_array_equal(batch.next_obs, batch.obs - 1)
    np.testing.assert_array_equal(batch.terminated, batch.next_obs == 0)
    np.testing.assert_array_equal(batch.truncated, batch.episode_return == 3)
    assert (batch.terminated & batch.truncated).any()
    assert (~batch.terminated & batch.truncated).any()


def test_resetting_only_those_that_ended_gives_the_same_numbers():
    made = []

    class Watched(BareFuse):
        def reset_env(self, key, params):
            jax.debug.callback(made.append, jax.random.key_data(key))
            return self.reset(key, params)

    plain, sparing = (FiveValues(BareFuse(), dear_reset=x) for x in (False, True))
    assert_trees_close(*(jax.jit(play, static_argnums=0)(x) for x in (plain, sparing)))

    env, keys = FiveValues(Watched(), dear_reset=True), jax.random.split(KEY, 32)
    _, states = jax.vmap(plain.reset)(keys)
    step = jax.jit(env.step_batch)
    for ending in (0, 2):
        left = jnp.where(jnp.arange(32) < ending, 1, 4)
        going = states.replace(inner=(left, states.inner[1]))
        jax.block_until_ready(step(keys, going, jnp.zeros(32, int), Params()))
        jax.effects_barrier()
        assert len(made) == ending
