import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import InputError, envs, rollout
from jaxrl.envs.adapters import Trials
from toys import KEY, Params, Target, always, tiny


@dataclasses.dataclass(frozen=True)
class Tasks(Target):
    def with_task(self, key, params):
        return params.replace(pay=jax.random.uniform(key))


def test_a_trial_keeps_its_task_and_shows_the_last_step():
    env, params = Trials(Tasks(), 2), Params()
    _, batch = rollout.collect(env, params, always(1), KEY, rollout.start(env, params, KEY, 2), 12)
    pay = batch.reward[::6]  # of each trial, in each environment
    np.testing.assert_array_equal(batch.reward, pay.repeat(6, axis=0))
    assert len(np.unique(pay)) == 4 and not batch.truncated.any()
    assert batch.terminated[:, 0].tolist() == [0, 0, 0, 0, 0, 1] * 2
    assert batch.obs["observation"][:, 0, 0].tolist() == [0, 1, 2] * 4
    last = [[0, 1, pay[0, 0], time == 3, (time >= 3) / 2] for time in range(1, 6)]
    np.testing.assert_allclose(batch.obs["last_step"][:7, 0], [[0] * 5, *last, [0] * 5])
    for name in ("first_return", "last_return"):
        np.testing.assert_allclose(batch.info[name][5::6], 3 * pay, 1e-6)


def test_a_drawn_parameter_lasts_for_a_trial():
    agent = tiny(Trials(Target(), 2), num_steps=12, stagger=False, **{"env.pay": "uniform:1:2"})
    pay = agent.collect(agent.init(KEY))[1].info["env.pay"]
    np.testing.assert_array_equal(pay, pay[::6].repeat(6, axis=0))
    assert (pay[0] != pay[6]).all()
    with pytest.raises(InputError, match="1 episode or more"):
        Trials(Target(), 0)


@pytest.mark.slow
def test_xland_draws_a_ruleset_for_each_trial_and_holds_some_back(tmp_path, monkeypatch):
    benchmarks = pytest.importorskip("xminigrid.benchmarks")
    goals = jnp.zeros((20, 5), jnp.uint8).at[:, 1].set(jnp.arange(20, dtype=jnp.uint8))
    tasks = {"goals": goals, "rules": jnp.zeros((20, 1, 7), jnp.uint8), "num_rules": jnp.ones(20)}
    tasks["init_tiles"] = jnp.zeros((20, 1, 2), jnp.uint8)
    benchmarks.save_bz2_pickle(tasks, tmp_path / "trivial_21k")
    monkeypatch.setattr(benchmarks, "DATA_PATH", tmp_path)
    name = "xminigrid:XLand-MiniGrid-R1-9x9"
    env, params = envs.make(name, benchmark="trivial-21k", trial=3, max_steps_in_episode=2)

    def drawn(envs):
        return np.asarray(envs.state.inner.state.inner.state.goal_encoding[:, 1])

    start = rollout.start(env, params, KEY, 256)
    assert set(drawn(start)) == set(range(18))
    assert set(drawn(rollout.start(env, env.evaluation_params(params), KEY, 256))) == {18, 19}
    later, batch = rollout.collect(env, params, always(0), KEY, start, 5)
    np.testing.assert_array_equal(drawn(later), drawn(start))
    assert not batch.done.any() and (later.state.inner.episode == 2).all()
