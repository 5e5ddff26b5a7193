import jax
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import InputError
from toys import KEY, Counter, Target, assert_trees_close, tiny


def test_a_schedule_gives_what_setting_each_value_by_hand_does():
    agent = tiny(Target())
    cosine = optax.cosine_decay_schedule(1e-2, 64)
    planned = agent.set({"ppo.entropy_weight": "0.8:0", "learning_rate": cosine})
    found, metrics = planned.train(planned.init(KEY, 64), 4)

    state, rates = agent.init(KEY, 64), 0.5e-2 * (1 + np.cos(np.pi * np.arange(4) / 4))
    for weight, rate in zip([0.8, 0.6, 0.4, 0.2], rates, strict=True):
        by_hand = {"ppo.entropy_weight": weight, "learning_rate": rate, "rate_floor": 1.0}
        state, _ = agent.set(by_hand).train(state, 1)
    assert_trees_close(found, state, 1e-6)
    np.testing.assert_allclose(metrics["learning_rate"], rates, rtol=1e-5)
    np.testing.assert_allclose(metrics["schedule.ppo.entropy_weight"], [0.8, 0.6, 0.4, 0.2], 1e-6)


@pytest.mark.slow
def test_the_environment_follows_its_schedule_in_a_sweep_and_in_evaluation():
    agent, paid = tiny(Counter(), num_steps=3), {0: [], 1: []}

    def note(run, metrics):
        paid[run] += list(metrics["return_sum"] / metrics["episodes"] / 3)

    runs = agent.sweep(KEY, 48, grid={"env.pay": ["0:4:2", "1:1:5"]}, callback=note)
    np.testing.assert_allclose([paid[0], paid[1]], [[0, 2, 4, 3], [1, 1, 1, 3]], atol=1e-5)
    assert jax.tree.structure(runs[0][0]) == jax.tree.structure(runs[1][0])  # so one program
    assert [float(one.evaluate(state, KEY, 1)[0]) for one, state in runs] == [6, 15]


def test_settings_name_a_schedule_and_a_number_ends_it():
    agent = tiny().set({"lam": "1:0.5", "target_kl": "0.1:0"})
    assert (agent.settings()["lam"], agent.lam, agent.target_kl) == ("1.0:0.5", 1, 0.1)
    assert tiny().set(agent.settings()).schedules == agent.schedules
    assert list(agent.set({"lam": 0.7}).schedules) == ["target_kl"]
    assert hash(agent) == hash(agent.set({}))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("lam", "1:2", "from 0 to 1"),
        ("lam", "1:nan", "finite"),
        ("lam", "1:", "START:END"),
        ("epochs", "4:1", "whole number"),
        ("network.encoder.dropout", "0.5:0", "compiled into"),
        ("lam", lambda steps: 1 if steps < 5 else 0, "traced count"),
        ("lam", lambda steps: steps + 7, "from 0 to 1"),
    ],
)
def test_a_bad_schedule_is_refused(name, value, message):
    with pytest.raises(InputError, match=message):
        tiny().set({name: value})


def test_a_schedule_whose_stage_has_gone_is_refused():
    with pytest.raises(InputError, match=r"ppo\.clip"):
        tiny().set({"ppo.clip": "0.2:0"}).replace(stages=(jaxrl.A2C(),)).init(KEY)
