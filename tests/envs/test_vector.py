"""Host environments in batches, with trees and masks, and stepping on during an update."""

from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from jaxrl import Agent, InputError, envs, rollout
from jaxrl.envs.host import Host, VectorHost
from toys import KEY, always, assert_trees_close, tiny


class Ladder(gymnasium.Env):
    """Counts up by its first choice. It ends at 3, and is cut after 4 steps."""

    observation_space = spaces.Dict(
        {"rung": spaces.Discrete(5), "time": spaces.Tuple([spaces.Box(0, 4, ())])}
    )
    action_space = spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        self.rung = self.time = 0
        return self.shown(), {"success": False}

    def step(self, action):
        assert action in self.action_space
        self.rung, self.time = self.rung + int(action[0]), self.time + 1
        top = self.rung == 3
        return self.shown(), float(self.time), top, self.time == 4, {"success": top}

    def shown(self):
        return {"rung": self.rung, "time": (np.float32(self.time),)}


def vector(make, mode):
    return VectorHost(lambda size: SyncVectorEnv([make] * size, autoreset_mode=mode))


HOSTS = {
    "separate": Host,
    **{mode.name: partial(vector, mode=mode) for mode in AutoresetMode},
}


def collect(host, policy, size, steps):
    def play():
        started = rollout.start(host, host.default_params, KEY, size)
        return rollout.collect(host, host.default_params, policy, KEY, started, steps)[1]

    with host:
        return jax.device_get(jax.jit(play)())


@pytest.mark.parametrize("kind", HOSTS)
def test_each_reset_mode_gives_the_same_episodes(kind):
    def policy(key, carry, obs, first):
        return carry, np.array([[1, 2], [0, 0]]), np.zeros(2), np.zeros(2)

    batch = collect(HOSTS[kind](Ladder), policy, 2, 16)
    assert batch.valid.all() == (kind != "NEXT_STEP")
    for column, length in enumerate((3, 4)):
        own = jax.tree.map(lambda x, i=column: x[batch.valid[:, i], i][:12], batch)
        times = np.arange(12) % length
        last, climbs = times == length - 1, column == 0
        np.testing.assert_array_equal(own.obs["time"][0], times)
        np.testing.assert_array_equal(own.next_obs["time"][0], times + 1)
        np.testing.assert_array_equal(own.next_obs["rung"], (times + 1) * climbs)
        np.testing.assert_array_equal(own.first, times == 0)
        np.testing.assert_array_equal(own.episode_return, (times + 1) * (times + 2) / 2)
        np.testing.assert_array_equal(own.terminated, last & climbs)
        np.testing.assert_array_equal(own.truncated, last & (not climbs))
        np.testing.assert_array_equal(own.info["success"], last & climbs)


TAXI = partial(
    gymnasium.make, "Taxi-v4" if "Taxi-v4" in gymnasium.registry else "Taxi-v3", max_episode_steps=5
)


@pytest.mark.parametrize("kind", HOSTS)
def test_a_mask_in_info_joins_the_observation(kind):
    def policy(key, carry, obs, first):
        return carry, jax.random.randint(key, (4,), 0, 6), np.zeros(4), np.zeros(4)

    batch, rule = collect(HOSTS[kind](TAXI), policy, 4, 30), TAXI().unwrapped.action_mask
    for obs in (batch.obs, batch.next_obs):
        expected = [rule(x) for x in obs["observation"].ravel()]
        np.testing.assert_array_equal(obs["action_mask"].reshape(-1, 6), expected)


@pytest.mark.slow
def test_the_agent_honours_that_mask():
    with Host(TAXI) as host:
        agent = tiny(host, num_steps=30)
        batch = jax.device_get(jax.jit(Agent.collect)(agent, agent.init(KEY))[1])
    assert np.take_along_axis(batch.obs["action_mask"], batch.action[..., None], -1).all()


@pytest.mark.parametrize("kind", HOSTS)
def test_a_success_that_only_steps_report_is_passed_on(kind):
    class Reach(Ladder):
        def reset(self, **options):
            return super().reset()[0], {}

        def step(self, action):
            *rest, info = super().step(action)
            return *rest, {"is_success": info["success"]}

    batch = collect(HOSTS[kind](Reach), always(np.array([1, 0])), 2, 3)
    assert batch.info["is_success"].tolist() == [[0, 0], [0, 0], [1, 1]]


def test_a_vector_env_that_is_made_already_fixes_the_size():
    with VectorHost(SyncVectorEnv([Ladder] * 2)) as host:
        assert collect(host, always(np.array([1, 0])), 2, 3).terminated[2].all()
        with pytest.raises(InputError, match="has 2 environments, not 4"):
            tiny(host).init(KEY)


@pytest.mark.slow
def test_a_vector_env_learns_and_goes_on_after_a_load(tmp_path):
    with vector(Ladder, AutoresetMode.NEXT_STEP) as host:
        agent = tiny(host, num_envs=8, num_steps=8, learning_rate=0.03)
        agent.save(tmp_path, agent.fit(agent.init(KEY, 2560), 1280))
        with pytest.warns(UserWarning, match="goes on with new ones"):
            state = agent.fit(agent.load(tmp_path), 2560)
        np.testing.assert_array_equal(agent.evaluate(state, KEY, 3), 10)  # by not ending early


@pytest.mark.slow
def test_overlapped_training_equals_the_same_steps_in_turn():
    with envs.make("gymnasium:CartPole-v1")[0] as host:
        agent = tiny(host, overlap=True)
        together = agent.fit(agent.init(KEY, 80), 80)
        state, step = agent.init(KEY, 80), jax.jit(agent.step)
        for _ in range(5):
            state, _ = step(state)
    assert_trees_close(together.params, state.params, 1e-5)
    assert_trees_close(together.pending, state.pending, 1e-5)
    with pytest.raises(InputError, match="overlap is for a host"):
        tiny(overlap=True).init(KEY)


class Clock(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.full(1, self.time, np.float32), 1.0, False, self.time == 16, {}


@pytest.mark.slow
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_host_environments_are_staggered_too(mode):
    def vector(size):
        return SyncVectorEnv([Clock] * size, autoreset_mode=mode)

    with VectorHost(vector) if mode else Host(Clock, threads=1) as env:
        agent = tiny(env)
        step, state = jax.jit(Agent.collect), agent.init(KEY)
        for _ in range(12):
            envs, batch = jax.block_until_ready(step(agent, state))
            state = state.replace(envs=envs)
            batch = jax.device_get(batch)
            assert set(batch.episode_return[batch.finished].tolist()) <= {16}
        assert np.diff(np.sort(state.envs.obs[:, 0])).min() >= 3
