import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from folders import read
from jaxrl import InputError, envs, rollout
from jaxrl.experiments import saved
from toys import KEY, assert_trees_close, tiny

pytestmark = pytest.mark.slow
SPREAD = "jaxmarl:MPE_simple_spread_v3"


@pytest.fixture(autouse=True)
def installed():
    try:
        envs.names("jaxmarl")
    except InputError:
        pytest.skip("it needs the extra jaxmarl")


def test_the_columns_of_a_world_are_its_agents_in_jaxmarls_own_episode():
    env, params = envs.make(SPREAD)
    keys, names = jax.random.split(KEY, 6), env.env.agents
    obs, states = env.reset_batch(keys, params)
    own_obs, own = env.env.reset(keys[3])  # the second world
    step = jax.jit(env.step_batch)
    for time in range(26):
        rows = jnp.stack([own_obs[x] for x in names])
        np.testing.assert_allclose(obs["own"][3:], jnp.hstack([rows, jnp.eye(3)]), atol=1e-5)
        np.testing.assert_allclose(obs["world"][3:], jnp.tile(rows.ravel(), (3, 1)), atol=1e-5)
        actions = jax.random.randint(jax.random.key(time), (6,), 0, 5)
        obs, states, reward, terminated, truncated, _ = step(keys, states, actions, params)
        moves = dict(zip(names, actions[3:], strict=True))
        own_obs, own, rewards, dones, _ = env.env.step_env(KEY, own, moves)
        np.testing.assert_allclose(reward[3:], [rewards[x] for x in names], atol=1e-5)
        assert not terminated.any() and (truncated == dones["__all__"]).all()
    assert truncated.all() and not states.time.any()


def test_a_dead_agent_has_one_action_and_shares_in_the_teams_rewards():
    agent = jaxrl.make_agent(*envs.make("jaxmarl:HeuristicEnemySMAX", scenario="3m"))
    agent = agent.set({"num_envs": 12, "num_steps": 40, "minibatches": 1})
    batch = jax.jit(agent.collect)(agent.init(KEY))[1]
    legal, dead = batch.obs["action_mask"], ~batch.obs["own"][..., :-3].any(-1)
    assert dead.any() and (legal[dead].sum(-1) == 1).all() and not batch.log_prob[dead].any()
    assert jnp.take_along_axis(legal, batch.action[..., None], -1).all()
    for x in (batch.reward, batch.terminated, batch.first):
        np.testing.assert_array_equal(x, x[:, ::3].repeat(3, axis=1))
    assert batch.terminated.any() and batch.valid.all()


def test_agents_of_unlike_sizes_are_padded_and_a_return_is_the_teams_mean():
    env, params = envs.make("jaxmarl:MPE_simple_speaker_listener_v4", critic="own")
    agent = tiny(env)
    state = agent.init(KEY)
    assert set(state.envs.obs) == {"own", "action_mask"}
    assert state.envs.obs["action_mask"].sum(1).tolist() == [3, 5, 3, 5]
    columns = rollout.evaluate(env, params, agent.policy(state), KEY, 6)
    np.testing.assert_allclose(agent.evaluate(state, KEY, 3), columns.reshape(3, 2).mean(1), 1e-5)
    with pytest.raises(InputError, match="num_envs=5 must be a multiple of 2"):
        agent.set({"num_envs": 5}).init(KEY)


def test_the_commands_sweep_resume_and_export_a_team(cli):
    small = f"{SPREAD} --num-envs 6 --set num_steps=8 --set epochs=1 --set minibatches=2"
    cli(f"sweep {small} --seeds 2 --steps 96 --out many")
    cli(f"train {small} --seed 1 --steps 96 --out one")
    assert_trees_close(saved.load("many", 1)[1].params, saved.load("one")[1].params, 1e-4)
    cli(f"train {small} --seed 1 --steps 144 --out one --resume")
    cli("export one --out file")
    assert {*read("file/summary.json")["arrays"]} == {"obs/own", "obs/action_mask", "action"}


@pytest.mark.learns
def test_mappo_learns_to_spread():
    agent = jaxrl.make_agent(*envs.make(SPREAD))
    assert agent.evaluate(agent.fit(KEY, 600_000), KEY).mean() > -22  # at random it gets -27
