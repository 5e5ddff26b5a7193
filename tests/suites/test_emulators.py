"""EnvPool and Atari beside their own stepping."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import InputError, envs, rollout
from jaxrl.networks import Nature
from toys import KEY, always

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*precision lowered")]


def collect(host, policy, size, steps):
    """Returns the batch, and the seed that the bridge gave to the suite."""
    seed = int(jax.random.bits(jax.random.split(KEY, size)[0])) >> 2

    def play():
        started = rollout.start(host, host.default_params, KEY, size)
        return rollout.collect(host, host.default_params, policy, KEY, started, steps)[1]

    with host:
        return jax.device_get(jax.jit(play)()), seed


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
    for i in range(3):
        real = np.flatnonzero(reward[:, i])[:30]  # its own resets take a step, which pays 0
        np.testing.assert_array_equal(batch.next_obs[:, i], obs[real, i])
        np.testing.assert_array_equal(batch.terminated[:, i], terminated[real, i])
        np.testing.assert_array_equal(batch.truncated[:, i], truncated[real, i])
    assert (batch.terminated.any(), batch.truncated.any()) == (ends, not ends)


@pytest.mark.parametrize(("frames", "steps", "ends"), [(200, 60, False), (108_000, 200, True)])
def test_atari(frames, steps, ends, optimized):
    ale = pytest.importorskip("ale_py.vector_env")
    host, params = envs.make("atari:Breakout", protocol="suite", max_num_frames_per_episode=frames)
    batch, seed = collect(host, always(1), 1, steps)
    own = ale.AtariVectorEnv("breakout", 1, max_num_frames_per_episode=frames)
    obs, _ = own.reset(seed=seed)
    for time in range(batch.done.argmax() + 1):
        np.testing.assert_array_equal(batch.obs[time], obs)
        obs, _, *flags, _ = own.step(np.ones(1, int))
        np.testing.assert_array_equal(batch.next_obs[time], obs)
    assert [batch.terminated[time], batch.truncated[time]] == flags == [ends, not ends]
    assert batch.obs.shape[2:] == (4, 84, 84)
    assert jaxrl.make_agent(host, params).network.encoder == Nature()


def test_atari_follows_machado_et_al():
    ale = pytest.importorskip("ale_py.vector_env")
    host, params = envs.make("atari:Breakout")
    assert host.action_space(params).n == 18
    protocol = {"repeat_action_probability": 0.25, "frameskip": 5, "full_action_space": True}
    own = ale.AtariVectorEnv("breakout", 1, noop_max=0, use_fire_reset=False, **protocol)
    own.reset(seed=0)
    batch = host._fleets[0]
    with host:
        batch.reset(seeds := np.zeros(1, int))
        for action in np.random.default_rng(0).integers(18, size=(60, 1)):
            np.testing.assert_array_equal(batch.step(seeds, action)[0], own.step(action)[0])
    assert host._factory.keywords["max_num_frames_per_episode"] == 18_000


def test_envpools_atari_follows_them_too():
    pytest.importorskip("envpool")
    config = envs.make("envpool:Pong-v5")[0]._open(1, 0).config
    assert (config["repeat_action_probability"], config["frame_skip"]) == (0.25, 5)
    assert (config["full_action_space"], config["use_fire_reset"]) == (True, False)
    assert (config["noop_max"], config["max_episode_steps"] * 5) == (1, 18_000)
    assert envs.make("envpool:Pong-v5", protocol="suite")[0]._open(1, 0).config["frame_skip"] == 4
    with pytest.raises(InputError, match="its least is 1"):
        envs.make("envpool:Pong-v5", noop_max=0)


@pytest.mark.parametrize(
    ("module", "name", "clip"),
    [
        ("ale_py", "atari:SpaceInvaders", "reward_clipping"),
        ("envpool", "envpool:SpaceInvaders-v5", "reward_clip"),
    ],
)
def test_the_return_is_the_games_score_though_learning_sees_lives(module, name, clip):
    pytest.importorskip(module)
    small = {"img_height": 2, "img_width": 2, "stack_num": 1}
    host, params = envs.make(name, episodic_life=True, info=("lives",), **small, **{clip: True})
    batch, _ = collect(host, always(1), 1, 700)
    plain, _ = collect(envs.make(name, **small)[0], always(1), 1, 700)
    end = plain.done.argmax()
    assert batch.done.argmax() == end > 0
    assert batch.episode_return[end] == plain.reward[: end + 1].sum() > (plain.reward > 0).sum()

    batch = jaxrl.make_agent(host, params).stages[0].process(SimpleNamespace(memory=()), batch)[1]
    assert batch.reward.max() == 1
    assert batch.info["lives"][:end][batch.terminated[:end]].tolist()[:2] == [2, 1]
