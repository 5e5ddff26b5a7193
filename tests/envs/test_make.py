import json

import jax
import pytest

from jaxrl import InputError, envs, make_agent, rollout
from toys import KEY, always

# The first downloads its data, and the second has tests of its own.
OFFLINE = [name for name in envs.names() if name not in ("MNISTBandit-bsuite", "Mario")]


@pytest.fixture(scope="module")
def agents():
    return {name: make_agent(*envs.make(name)) for name in OFFLINE}


@pytest.mark.slow
@pytest.mark.parametrize("name", OFFLINE)
def test_every_environment_fits_a_rollout_and_its_settings_fit_json(name, agents):
    agent, settings = agents[name], agents[name].settings()
    assert agent.set(json.loads(json.dumps(settings, allow_nan=False))).settings() == settings
    world, space = (agent.env, agent.env_params), agent.env.action_space(agent.env_params)

    def play():
        start = rollout.start(*world, KEY, 2)
        return start, rollout.collect(*world, always(space.sample(KEY)), KEY, start, 2)[0]

    start, end = (jax.tree.map(lambda x: (x.shape, x.dtype), x) for x in jax.eval_shape(play))
    assert start == end


@pytest.mark.slow
def test_every_kind_of_observation_and_action_fits_the_agent(agents):
    def kind(agent):
        obs = jax.eval_shape(agent.env.reset, KEY, agent.env_params)[0]
        space = agent.env.action_space(agent.env_params)
        return obs.ndim, obs.dtype, type(space), len(space.shape)

    for agent in {kind(agent): agent for agent in agents.values()}.values():
        state = jax.eval_shape(agent.init, KEY)
        assert jax.eval_shape(agent.step, state)[0] == state, agent.env.name


def test_a_value_goes_to_the_constructor_or_the_parameters():
    env, params = envs.make("DeepSea-bsuite", size=5, unscaled_move_cost=0.5)
    assert env.reset(KEY, params)[0].shape == (5, 5)
    assert params.unscaled_move_cost == 0.5


@pytest.mark.parametrize(("typed", "meant"), [("cartpole", "CartPole-v1"), ("Pong", "Pong-misc")])
def test_an_unknown_name_gets_the_nearest(typed, meant):
    with pytest.raises(InputError, match=f"nearest is '{meant}'"):
        envs.make(typed)


def test_a_fork_that_has_overwritten_gymnax_is_named(monkeypatch):
    monkeypatch.delattr("gymnax.environments.environment.Environment.is_truncated")
    with pytest.raises(InputError, match=r"older code than gymnax 1\.1.* reinstall gymnax"):
        envs.make("CartPole-v1")
