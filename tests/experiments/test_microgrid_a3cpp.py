import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest

from folders import read
from jaxrl import envs
from jaxrl.envs.series import read_series
from jaxrl.experiments import saved
from jaxrl.experiments.cli import main
from jaxrl.experiments.microgrid import a3cpp, operators, scores
from jaxrl.experiments.runs import agents

SMALL = "microgrid train --algo a3c++ --steps 1536 --train-days 3-5 --test-days 0"
SMALL += " --set env.houses=2 --set env.loads=2 --set epsilonargmax.decay=1e-3"


def test_the_vote_is_each_parts_mean_rounded_half_to_even():
    generator = np.random.default_rng(0)
    actions, voters = generator.integers(80, size=(9, 500)), np.arange(9) % 3 > 0
    parts = np.unravel_index(actions[voters], (4, 5, 2, 2))
    expected = np.array([20, 4, 2, 1]) @ np.round(np.mean(parts, axis=1))
    np.testing.assert_array_equal(a3cpp.mean_action(actions, voters), expected)


@pytest.mark.slow
def test_the_authors_networks_earn_their_published_figure_through_our_vote(recorded, optimized):
    theirs = np.load(recorded / "voters.npz")
    agent = a3cpp.make(
        *envs.make("Microgrid", data=recorded / "series.csv", days="50-69", preset="paper")
    )
    shapes = jax.eval_shape(agent.init, key := jax.random.key(0))
    state = jax.tree.map(
        lambda x: key if x.dtype == key.dtype else np.zeros(x.shape, x.dtype), shapes
    )
    for layer, name in (("Dense_0", "hidden"), ("Dense_1", "policy")):
        weights = {part: theirs[f"{name}_{part}"] for part in ("kernel", "bias")}
        state.memory["vote"].params["params"][layer] = weights
    days = scores.play(scores.trained(agent, state), key, list(range(50, 60)))
    assert days["return"].mean() == pytest.approx(0.244, abs=0.01)


def test_the_numpy_reference_has_the_published_grid_and_its_losses_slope(recorded):
    reference = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/a3cpp.py"))
    generator, series = np.random.default_rng(0), read_series(recorded / "series.csv").values
    retailer = [np.zeros((8, 1)), np.zeros(1), np.zeros((1, 81)), np.eye(81)[8]]
    assert reference.score(series, generator, [retailer]) == pytest.approx(0.198, abs=0.003)

    weights = [generator.normal(size=shape) for shape in ((8, 5), 5, (5, 81), 81)]
    obs, actions, returns = generator.normal(size=(6, 8)), np.arange(6), generator.normal(size=6)

    def loss(weights):
        out = jax.nn.relu(obs @ weights[0] + weights[1]) @ weights[2] + weights[3]
        log_p, advantage = jax.nn.log_softmax(out[:, :80]), returns - out[:, 80]
        policy = -log_p[actions, actions] * jax.lax.stop_gradient(advantage)
        return (policy + 0.4 * advantage**2 + (jax.numpy.exp(log_p) * log_p).sum(1)).mean()

    found = reference.gradient(weights, obs, actions, returns)
    for own, expected in zip(found, jax.grad(loss)(weights), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-4)


def test_the_last_revisions_settings_come_with_its_preset():
    record = {
        "env": "Microgrid",
        "algo": "a3c++",
        "settings": {"env.preset": "latest", "dropout": 0.3},
    }
    found = agents.build(record, operators.make).settings()
    names = "n_step", "epsilonargmax.decay", "vote.max_epsilon", "network.dropout"
    assert [found[name] for name in names] == [15, 5e-6, 0.2, 0.3]


@pytest.mark.slow
def test_saved_runs_vote_again_alone_or_together(cli, tmp_path, few_episodes):
    assert main([*SMALL.split(), "--set", "replay=true", "--out", "one"]) == 0
    agent, state = saved.load("one")
    assert read("one/summary.json")["voters"] == 3 and agent.stages[-1].name == "replay"
    assert pd.read_csv("one/training_days.csv")["episodes"].sum() == 1536 / 24  # none twice

    cli("evaluate one --set env.loads=300 --episodes 4 --out more")
    cli("evaluate one --episodes 4 --out same")
    assert read("more/summary.json")["eval_return"] != read("same/summary.json")["eval_return"]
    assert "no longer fits" in cli("evaluate one --set env.houses=3", code=2).err

    shutil.copytree("one", "two")
    cli("microgrid evaluate one two --out both")
    assert read("both/summary.json")["voters"] == 6
    assert (tmp_path / "both/days.csv").read_text() == (tmp_path / "one/days.csv").read_text()

    # A network that always says 79, beside two that say 0, makes the mean (1, 1, 0, 0).
    kept = state.memory["vote"]
    head = kept.params["params"]["Dense_1"]
    head["bias"] = head["bias"].at[:, 0].set(1e6).at[0, 79].set(1e7)
    policy = agent.policy(state)
    assert policy(state.key, (), state.envs.obs, state.envs.first)[1].tolist() == [24] * 16

    shutil.rmtree("two/checkpoint")
    assert "two/checkpoint holds no" in cli("microgrid evaluate one two", code=2).err
    assert "each of them once" in cli("microgrid evaluate one one", code=2).err
