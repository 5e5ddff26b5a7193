"""An environment's units must not decide what is learned in it."""

import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces

import jaxrl
from jaxrl import Replay, Stage
from jaxrl.core.action_range import ActionRange
from jaxrl.core.normalization import Moments
from jaxrl.distributions import Normal
from toys import KEY, Counter, Params, Screen, Target, tiny


@struct.dataclass
class Units:
    obs_shift: float = 0.0
    obs_scale: float = 1.0
    action_shift: float = 0.0
    action_scale: float = 1.0
    reward_shift: float = 0.0
    reward_scale: float = 1.0
    max_steps_in_episode: int = 10


@struct.dataclass
class Place(environment.EnvState):
    x: jax.Array


@dataclasses.dataclass(frozen=True)
class Homing(environment.Environment):
    """A point in the plane is steered to (0.5, 0.5). Each step costs its distance from there."""

    ends: bool = False

    @property
    def default_params(self):
        return Units()

    def action_space(self, params):
        radius = params.action_scale * jnp.array([1.0, 30.0])
        return spaces.Box(params.action_shift - radius, params.action_shift + radius, (2,))

    def reset_env(self, key, params):
        x = jax.random.uniform(key, (2,), minval=-1)
        return params.obs_shift + params.obs_scale * x, Place(jnp.int32(0), x)

    def step_env(self, key, state, action, params):
        push = (action - params.action_shift) / params.action_scale / jnp.array([1.0, 30.0])
        state = Place(state.time + 1, state.x + 0.3 * push)
        reward = params.reward_shift - params.reward_scale * jnp.linalg.norm(state.x - 0.5)
        ended = self.ends & (state.time >= params.max_steps_in_episode)
        return params.obs_shift + params.obs_scale * state.x, state, reward, ended, {}


def drawn_units(generator, parts):
    """Scales from 1e-3 to 1e3, and shifts of up to 1,000 times the scale."""
    row = {}
    for part in parts:
        scale, shift = 10 ** generator.uniform([-3, 0], 3)
        row[f"env.{part}_scale"] = scale
        row[f"env.{part}_shift"] = scale * shift * generator.choice([-1, 1])
    return row


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize("ends", [False, True])
def test_the_default_agent_learns_the_same_in_any_units(ends):
    generator, env = np.random.default_rng(ends), Homing(ends)
    kinds = [["obs"], ["action"], ["reward"], ["obs", "action", "reward"]]
    rows = [{}, {"learning_rate": 0}, {"env.reward_scale": 1e-3}, {"env.reward_scale": 1e3}]
    rows += [drawn_units(generator, parts) for parts in 2 * kinds]

    def distance(agent, state):
        units = agent.env_params
        return (10 * units.reward_shift - agent.evaluate(state, KEY).mean()) / units.reward_scale

    runs = jaxrl.make_agent(env, Units()).sweep(KEY, 1e5, rows=rows, keep=distance)
    plain, untrained, *others = (float(x) for _, x in runs)
    assert plain < untrained / 3
    np.testing.assert_allclose(others, plain, atol=0.02 * untrained)


class Arms(Counter):
    def reward(self, time, action, params):
        return params.pay + action


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize("ends", [False, True])
def test_the_better_of_two_rich_arms_wins(ends):
    env = Arms(ends=ends)
    agent = jaxrl.make_agent(env, env.default_params).set({"env.max_steps_in_episode": 1})
    for one, state in agent.sweep(KEY, 4e4, grid={"env.pay": [50.0, -5000.0]}):
        assert one.evaluate(state, KEY, greedy=False).mean() > one.env_params.pay + 0.95


class Rewards(Stage):
    def loss(self, ctx, batch, out):
        return 0.0, {"seen": batch.reward}


def scaled_rewards(env, **settings):
    agent = tiny(env, minibatches=1, **settings).replace(stages=(Rewards(),))
    return agent.train(agent.init(KEY), 2)[1]["rewards.seen"][-1]


def test_rare_prizes_keep_their_ratio():
    class Prize(Counter):
        def reward(self, time, action, params):
            return jnp.where(time == 301, 4.0 + 2 * action, 0)

    settings = {"env.max_steps_in_episode": 301, "num_steps": 301, "num_envs": 16}
    nothing, small, large = np.unique(scaled_rewards(Prize(ends=True), **settings))
    assert (nothing, large / small) == (0, pytest.approx(1.5))


def test_rewards_keep_their_sign_where_actions_decide_the_end():
    class Survival(Arms):
        def step_env(self, key, state, action, params):
            *rest, _, info = super().step_env(key, state, action, params)
            return *rest, action == 0, info

    low, high = np.unique(scaled_rewards(Survival(), num_envs=16, **{"env.pay": 50.0}))
    assert low > 0
    assert high / low == pytest.approx(51 / 50)


def test_the_networks_range_maps_onto_the_bounds():
    low, high = np.array([200, -1e-3, 5, -np.inf]), np.array([260, 1e-3, np.inf, np.inf])
    scaled = ActionRange.of(spaces.Box(low, high, (4,)))
    dist = scaled.stretch(Normal(jnp.ones(4), jnp.full(4, 0.1)))
    np.testing.assert_allclose(dist.mean, [260, 1e-3, 6, 1], rtol=1e-5)
    np.testing.assert_allclose(dist.std, [3, 1e-4, 0.1, 0.1], rtol=1e-5)
    np.testing.assert_allclose(scaled.shrink(dist.mean), 1, rtol=1e-5)
    whole = ActionRange.of(gymnasium.spaces.Box(3, np.inf, (1,), np.int32))
    assert (whole.centre, whole.radius) == (3, 1)


@pytest.mark.slow
def test_an_axis_that_the_reward_ignores_keeps_its_deviation_near_the_bounds():
    agent = tiny(Counter(continuous=True), learning_rate=0.3, **{"ppo.entropy_weight": 1.0})
    state, metrics = agent.train(agent.init(KEY), 300)
    deviation = np.exp(metrics["ppo.entropy"][-1] - 0.5 * np.log(2 * np.pi * np.e))
    assert not state.diverged
    assert deviation == pytest.approx(2, abs=0.01)


@pytest.mark.slow
def test_the_bonus_is_the_same_for_bytes_and_for_fractions():
    class Bright(Screen):
        def show(self, time):
            return 255 * super().show(time)

    agents = (tiny(env(), "ppo", "rnd") for env in (Screen, Bright))
    dim, bright = (x.train(x.init(KEY), 5)[1]["rnd.bonus"] for x in agents)
    np.testing.assert_allclose(bright, dim, rtol=1e-3)


@pytest.mark.slow
def test_replayed_steps_count_once_in_the_moments():
    agent = tiny(Target())
    agent = agent.replace(stages=(*agent.stages, Replay(size=2)))
    state, _ = agent.train(agent.init(KEY), 3)
    assert state.obs_moments.count == state.value_scale.sums[0] == 3 * 16


@pytest.mark.parametrize("count", [1e6, 1e9, 1e10, 1e12])
def test_moments_keep_moving_late_in_a_run(count):
    batch = jnp.full((4, 64), 101.0), jnp.ones((4, 64), bool)
    start = Moments.empty().replace(count=jnp.float32(count), mean=jnp.float32(100))
    end = jax.lax.fori_loop(0, 20_000, lambda _, x: x.add(*batch), start)
    share = 256 * 20_000 / (count + 256 * 20_000)
    assert float(end.mean) - 100 + float(end.rounding[0]) == pytest.approx(share, rel=0.01)
    assert float(end.mean) == pytest.approx(100 + share, abs=0.01 * share + 1e-5)
    assert float(end.variance) == pytest.approx((1 - share) * (1 + share), rel=1e-3)


class Pair(Counter):
    def reward(self, time, action, params):
        return params.pay + action * jnp.minimum(params.pay, 1)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_the_better_arm_wins_whether_they_pay_a_thousand_or_a_millionth(algo):
    agent = jaxrl.make_agent(Pair(ends=True), Params(1), algo)
    for pay in (1000.0, 1e-6):
        own = agent.set({"env.pay": pay})
        state = own.fit(KEY, 32_768)
        assert own.policy(state)(KEY, (), state.envs.obs, state.envs.first)[1].all()
