"""EnvPool and Atari beside their own stepping."""

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import envs, rollout
from jaxrl.networks import Nature
from toys import KEY, always

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*precision lowered")]


def collect(host, policy, size, steps):
    """Returns the batch, and the seed that the bridge gave to the suite."""
    seed = int(jax.random.bits(jax.random.split(KEY, size)[0])) >> 2
    with host:
        started = rollout.start(host, host.default_params, KEY, size)
        batch = rollout.collect(host, host.default_params, policy, KEY, started, steps)[1]
        return jax.device_get(batch), seed


@pytest.mark.parametrize(("limit", "ends"), [(5, False), (500, True)])
def test_envpool(limit, ends):
    envpool = pytest.importorskip("envpool")
    host, _ = envs.make("envpool:CartPole-v1", max_episode_steps=limit)
    batch, seed = collect(host, always(1), 3, 30)
    own = envpool.make_gymnasium("CartPole-v1", num_envs=3, seed=seed, max_episode_steps=limit)
    own.reset()
    obs, reward, terminated, truncated, _ = map(
        np.array, zip(*(own.step(np.ones(3, int)) for _ in range(40)), strict=True)
    )
    for lane in range(3):
        real = np.flatnonzero(reward[:, lane])[:30]  # its own resets take a step, which pays 0
        np.testing.assert_array_equal(batch.next_obs[:, lane], obs[real, lane])
        np.testing.assert_array_equal(batch.terminated[:, lane], terminated[real, lane])
        np.testing.assert_array_equal(batch.truncated[:, lane], truncated[real, lane])
    assert (batch.terminated.any(), batch.truncated.any()) == (ends, not ends)


@pytest.mark.parametrize(("frames", "ends"), [(200, False), (108_000, True)])
def test_atari(frames, ends, optimized):
    ale = pytest.importorskip("ale_py.vector_env")
    host, params = envs.make("atari:Breakout", max_num_frames_per_episode=frames)
    batch, seed = collect(host, always(1), 1, 200)
    own = ale.AtariVectorEnv("breakout", 1, max_num_frames_per_episode=frames)
    obs, _ = own.reset(seed=seed)
    for time in range(batch.done.argmax() + 1):
        np.testing.assert_array_equal(batch.obs[time], obs)
        obs, _, *flags, _ = own.step(np.ones(1, int))
        np.testing.assert_array_equal(batch.next_obs[time], obs)
    assert [batch.terminated[time], batch.truncated[time]] == flags == [ends, not ends]
    assert batch.obs.shape[2:] == (4, 84, 84)
    assert jaxrl.make_agent(host, params).network.encoder == Nature()
