import signal
import threading
from functools import partial
from types import SimpleNamespace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from jaxrl import InputError, envs, rollout
from jaxrl.envs.host import Host
from jaxrl.envs.host.player import Player
from toys import KEY, always, assert_trees_close, tiny

POLE = partial(gymnasium.make, "CartPole-v1", max_episode_steps=14)
STEPS, ENVS = 40, 6


class Adder(gymnasium.Env):
    """Adds 1 to one array in place, and returns that array. The third step ends the episode."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def __init__(self):
        self.buffer = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.buffer[:] = 0
        return self.buffer, {}

    def step(self, action):
        self.buffer += 1
        return self.buffer, 1, self.buffer[0] == 3, False, {"count": self.buffer[0]}


def plain(reset_key, step_keys, actions):
    """One environment, stepped by Gymnasium alone."""
    env, rows = POLE(), []
    env.reset(seed=int(jax.random.bits(reset_key)))
    for seed, action in zip(jax.vmap(jax.random.bits)(step_keys).tolist(), actions, strict=True):
        final, reward, terminated, truncated, _ = env.step(int(action))
        obs = env.reset(seed=seed)[0] if terminated or truncated else final
        rows.append((obs, reward, terminated, truncated, final))
    return [np.array(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize(("order", "threads"), [("scan", 1), ("vmap", 2), ("nested", 2)])
def test_the_bridge_equals_plain_gymnasium_with_one_callback_a_step(order, threads, monkeypatch):
    reset_keys = jax.random.split(KEY, ENVS)
    step_keys = jax.random.split(jax.random.key(1), (ENVS, STEPS))
    actions = np.random.default_rng(0).integers(2, size=(ENVS, STEPS))
    host, calls = Host(POLE, threads=threads), []
    step = host._step
    monkeypatch.setattr(host, "_step", lambda *x: calls.append(len(x[1])) or step(*x))

    def advance(state, given):
        obs, state, reward, terminated, truncated, info = host.step(given[0], state, given[1])
        return state, (obs, reward, terminated, truncated, info["final_observation"])

    def one(reset_key, *given):
        return jax.lax.scan(advance, host.reset(reset_key)[1], given)[1]

    def scan_outside(reset_keys, step_keys, actions):
        states = jax.vmap(host.reset)(reset_keys)[1]
        found = jax.lax.scan(jax.vmap(advance), states, (step_keys.T, actions.T))[1]
        return [x.swapaxes(0, 1) for x in found]

    def nested(*given):
        found = jax.vmap(jax.vmap(one))(*(x.reshape(2, 3, *x.shape[1:]) for x in given))
        return [jax.lax.collapse(x, 0, 2) for x in found]

    play = {"scan": scan_outside, "vmap": jax.vmap(one), "nested": nested}[order]
    with host:
        found = jax.device_get(jax.jit(play)(reset_keys, step_keys, actions))
    for i in range(ENVS):
        expected = plain(reset_keys[i], step_keys[i], actions[i])
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_array_equal(a[i], b)
    assert found[2].any()
    assert found[3].any()
    assert calls == [ENVS] * STEPS


def test_frames_do_not_share_a_buffer():
    with Host(Adder, info=["count"]) as host:
        _, state = host.reset(KEY)
        seen = []
        for _ in range(3):
            obs, state, _, terminated, _, info = host.step(KEY, state, 0)
            seen.append((obs, info["final_observation"], info["count"], terminated))
    assert [tuple(x.item() for x in row) for row in seen] == [
        (1, 1, 1, False),
        (2, 2, 2, False),
        (0, 3, 3, True),
    ]


def test_an_old_state_is_an_error():
    with pytest.raises(InputError, match="old state"), Host(Adder) as host:
        _, state = host.reset(KEY)
        jax.block_until_ready(host.step(KEY, state, 0))
        jax.block_until_ready(host.step(KEY, state, 0))


@pytest.mark.parametrize(
    "wrap", [lambda env: env, partial(gymnasium.wrappers.TimeLimit, max_episode_steps=5)]
)
def test_gyms_four_results_are_refused(wrap):
    class Old(Adder):
        def step(self, action):
            return self.buffer, 1, False, {}

    with pytest.raises(InputError, match=r"five: \(obs, reward, terminated, truncated, info\)"):
        Host(lambda: wrap(Old()))


class Rigged(Adder):
    """Its observations follow from its seed and its actions. `rig` makes it fail, or wear."""

    def __init__(self, rig):
        super().__init__()
        self.rig, self.resets = rig, -1
        rig.made.append(self)

    def reset(self, *, seed=None, options=None):
        self.level, self.resets = np.random.default_rng(seed).random(), self.resets + 1
        return super().reset()

    def step(self, action):
        obs, *rest = super().step(action)
        if self.rig.error and obs[0] == 2:
            raise self.rig.error
        self.level += action
        return obs + self.level + self.rig.wear * self.resets, *rest

    def close(self):
        self.rig.closed.append(self)


@pytest.fixture(scope="module")
def shared_agent():
    """Programs that call the host are never cached, so the tests that train share one."""
    rig = SimpleNamespace(error=None, wear=0, made=[], closed=[])
    agent = tiny(Host(partial(Rigged, rig), threads=2))
    assert len(rig.made) == 1 and rig.closed == rig.made  # the one on trial
    return agent, rig


@pytest.fixture
def rigged(shared_agent):
    agent, rig = shared_agent
    vars(rig).update(error=None, wear=0, made=[], closed=[])
    with agent.env:
        yield agent, rig


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_is_raised_as_itself_and_everything_is_closed_once(kind, rigged):
    agent, rig = rigged
    rig.error = kind("boom")
    with pytest.raises(kind) as caught, agent.env:
        agent.fit(KEY, 64)
    agent.env.close()
    assert caught.value is rig.error
    assert "in host environment" in rig.error.__notes__[0]
    assert len(rig.made) == 4
    assert sorted(rig.closed, key=id) == sorted(rig.made, key=id)
    assert not [thread for thread in threading.enumerate() if "jaxrl-host" in thread.name]


@pytest.mark.slow
@pytest.mark.filterwarnings("error:the resume is not exact")
def test_a_run_resumes_on_new_environments(rigged, tmp_path):
    agent, _ = rigged
    half = agent.fit(agent.init(KEY, 160), 80)
    agent.save(tmp_path, half)
    whole = agent.fit(half, 160)
    agent.env.close()
    resumed = agent.fit(agent.load(tmp_path), 112)
    assert agent.evaluate(resumed, KEY, 3).shape == (3,)  # which must leave training's alone
    agent.env.close()  # which must lose nothing
    assert_trees_close(agent.fit(resumed, 160), whole)


@pytest.mark.slow
def test_an_inexact_resume_is_reported(rigged, tmp_path):
    agent, rig = rigged
    rig.wear = 1.7  # which it keeps across resets
    agent.save(tmp_path, agent.fit(KEY, 16))
    agent.env.close()
    with pytest.warns(match="not exact: .* 4 of 4 .* by up to 1.7"):
        agent.fit(agent.load(tmp_path), 32)


class Endless(Adder):
    def step(self, action):
        return self.buffer, 1, False, False, {}


def evaluation(host, **options):
    params = host.evaluation_params(host.default_params)
    return host.run(lambda key: rollout.evaluate(host, params, always(0), key, 2, **options), KEY)


def test_an_endless_evaluation_is_cut_off():
    with Host(Endless) as host, pytest.warns(match="2 of 2 episodes"):
        assert evaluation(host, max_steps=7).tolist() == [7, 7]


@pytest.mark.slow
def test_an_episode_runs_to_a_limit_that_only_the_environment_knows():
    class Long(Adder):
        def step(self, action):
            self.buffer += 1
            return self.buffer, 1, False, self.buffer[0] == 10_500, {}

    with Host(Long, threads=1) as host:
        assert evaluation(host).tolist() == [10_500] * 2


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_ends_an_evaluation():
    class Pressed(Endless):
        def step(self, action):
            steps.append(action)
            if len(steps) == 9:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return super().step(action)

    steps = []
    with pytest.raises(KeyboardInterrupt), Host(Pressed) as host:
        evaluation(host)
    assert len(steps) < 5000


def test_one_environment_cannot_be_many():
    env = Adder()
    with pytest.raises(InputError, match="a new environment"), Host(lambda: env) as host:
        evaluation(host)


def test_an_ended_evaluation_waits():
    with Host(Adder) as host:
        params = host.evaluation_params(host.default_params)
        _, state = host.reset(KEY, params)
        rewards = []
        for action in (1, 0, 1, 0, 0):
            _, state, reward, *_ = host.step(KEY, state, action, params)
            rewards.append(float(reward))
        assert rewards == [1, 1, 1, 0, 0]
        assert host.evaluated()[0].actions == [1, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "own", "shape"),
    [
        ("Blackjack-v1", {}, ((), (), ())),
        ("Blackjack-v1", {"trees": False}, (45,)),
        ("FrozenLake-v1", {}, ()),
        ("Pendulum-v1", {}, (3,)),
    ],
)
def test_other_spaces_fit_the_agent(name, own, shape):
    host, params = envs.make(f"gymnasium:{name}", **own)
    with host:
        obs, state = host.reset(KEY)
        action = jnp.zeros(host.action_space(params).shape, int)
        for found in (obs, host.step(KEY, state, action)[0]):
            assert jax.tree.map(np.shape, found) == shape
    agent = tiny(host)
    state = jax.eval_shape(agent.init, KEY)
    assert jax.eval_shape(agent.step, state)[0] == state


class Camera(Adder):
    observation_space = spaces.Dict(
        {"picture": spaces.Box(0, 255, (32, 32, 3), np.uint8), "gear": spaces.Discrete(3)}
    )

    def reset(self, *, seed=None, options=None):
        return {"picture": np.full((32, 32, 3), 7, np.uint8), "gear": 2}, {}

    def step(self, action):
        return self.reset()[0], 1, False, False, {}


@pytest.mark.parametrize("own", [Camera, lambda: Host(Camera)], ids=["class", "function"])
def test_a_picture_in_a_dict_keeps_its_shape_and_type_unless_trees_is_off(own):
    picture = jax.eval_shape(envs.make(own)[0].reset, KEY)[0]["picture"]
    assert (picture.shape, picture.dtype) == ((32, 32, 3), np.uint8)
    flat = jax.eval_shape(envs.make(own, trees=False)[0].reset, KEY)[0]
    assert flat.shape == (32 * 32 * 3 + 3,)


def test_a_lone_array_of_codes_is_one_hot():
    with Host(partial(Echo, [], spaces.Discrete(2), spaces.MultiDiscrete([2, 3]), [1, 2])) as host:
        assert host.reset(KEY)[0].tolist() == [0, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train gymnasium:Cartpole-v1", "Did you mean"),
        ("train gymnasium:CartPole-v1 --set env.gravty=1", "gravty"),
        ("train gymnasium:CartPole-v1 --set pause=true", "pause"),
        ("train gymnasium:CartPole-v1 --num-envs 100000", "up to 16,384"),
        ("sweep gymnasium:CartPole-v1", "cannot be swept"),
    ],
)
def test_what_the_host_cannot_do_is_refused(cli, command, message, tmp_path):
    assert message in cli(command, code=2).err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_an_argument_called_data_is_the_environments_own(cli, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Adder-v0", lambda data: Adder())
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    cli("train gymnasium:Adder-v0 --set env.data=any --num-envs 1 --steps 32 --out run")
    assert "eval_return  3" in cli("evaluate run --episodes 1").out


class Echo(gymnasium.Env):
    """Notes the actions that it gets, and always shows `obs`."""

    def __init__(self, got, actions, observations=Adder.observation_space, obs=(0.0,)):
        self.got, self.action_space, self.observation_space = got, actions, observations
        self.obs = np.array(obs)

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        self.got.append(action)
        return self.obs, 0, False, False, {}


@pytest.mark.parametrize(
    ("space", "given", "expected"),
    [
        (spaces.Discrete(5, start=2), 6, 6),
        (spaces.Box(0, 9, (2,), int), [1.9, 1.2], [2, 1]),
        (spaces.Box(-0.3, 0.3, (2,), np.float64), [-5.0, 5.0], [-0.3, 0.3]),
    ],
)
def test_an_action_arrives_as_a_member_of_its_space(space, given, expected):
    with Host(partial(Echo, got := [], space)) as host:
        world, policy = (host, host.default_params), always(np.array(given))
        start = partial(rollout.start, *world, KEY, 1)
        jax.block_until_ready(jax.jit(lambda: rollout.collect(*world, policy, KEY, start(), 1))())
    assert np.array(got[-1]).tolist() == expected
    assert space.contains(got[-1])


@pytest.mark.slow
def test_the_policy_takes_and_gives_values_that_count_from_the_start():
    actions, observations = spaces.Discrete(5, start=2), spaces.Discrete(3, start=10)
    with Host(partial(Echo, got := [], actions, observations, 12)) as host:
        agent = tiny(host, "ppo", True, num_steps=16)
        state = agent.fit(KEY, 64)
    assert set(got) == {2, 3, 4, 5, 6}
    assert state.obs_moments.mean.tolist() == [0, 0, 1]
    policy = jax.jit(agent.policy(state, greedy=False))
    played = policy(KEY, (), np.full(99, 12), np.ones(99, bool))[1]
    assert set(played.tolist()) == {2, 3, 4, 5, 6}


@pytest.mark.parametrize(("dtype", "obs"), [(np.uint8, 0.5), (np.int64, 2**31)])
def test_an_observation_that_its_type_cannot_hold_is_refused(dtype, obs):
    with pytest.raises(InputError, match=f"holds {obs}.* a float dtype"):
        Host(partial(Echo, [], spaces.Discrete(2), spaces.Box(0, 9, (1,), dtype), [obs]))


def test_an_atari_game_is_seldom_seeded_and_still_replays(monkeypatch):
    class Cartridge(Adder):
        ale = None

        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            gymnasium.Env.reset(self, seed=seed)
            self.level = self.np_random.random()
            return super().reset()

    monkeypatch.setattr("jaxrl.envs.host.player.RESEED_STEPS", 9)
    seeds, (one, other) = [], (Player(Cartridge(), ()) for _ in range(2))
    one.reset(0)
    for step in range(1, 17):
        one.step(0, step)
    assert seeds == [0, None, None, 9, None, None]
    other.replay(one.episode)
    assert (other.env.level, other.obs) == (one.env.level, one.obs)
