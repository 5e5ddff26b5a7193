import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from folders import SIZES, SWEEP, TRAIN, read, untimed
from jaxrl.experiments import configs, saved, sweep
from jaxrl.experiments.cli import main
from jaxrl.experiments.runs import statistics
from toys import assert_trees_close

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    assert main([*SWEEP.split(), "--steps", "320", "--slots", "4", "--out", str(out)]) == 0
    return out


def test_a_sweep_leaves_a_row_for_each_run_and_setting(run):
    results, settings = (pd.read_csv(run / f"{name}.csv") for name in ("results", "settings"))
    assert results["seed"].tolist() == [0, 1, 2] * 2
    assert results["learning_rate"].tolist() == [0] * 3 + [0.01] * 3
    means = results.groupby("learning_rate")["eval_return"].mean()
    np.testing.assert_allclose(settings["iqm"], means, rtol=1e-6)  # of three, none is cut
    assert read(run / "summary.json")["env_steps"] == 6 * 320
    assert untimed(run).groupby("run")["update"].agg(list).tolist() == [[1, 2, 3, 4, 5]] * 6
    assert {path.name for path in run.glob("*.png")} == {"curves.png", "scores.png"}


def test_a_run_of_a_sweep_is_that_of_train_and_can_be_evaluated(run, cli):
    cli(TRAIN, "--steps 320 --seed 2 --set learning_rate=1e-2 --out alone")
    assert_trees_close(saved.load(run, 5)[1], saved.load("alone")[1], 1e-5)
    cli("evaluate", run, "--run 5 --seed 2 --out again")
    score = pd.read_csv(run / "results.csv")["eval_return"][5]
    assert read("again/summary.json")["eval_return"] == pytest.approx(score, rel=0.02)
    assert "--run, from 0 to 5" in cli("evaluate", run, code=2).err


def test_more_steps_extend_every_run(run, cli):
    shutil.copytree(run, "run")
    assert "seeds was 3" in cli(SWEEP, "--steps 448 --seeds 4 --out run --resume", code=2).err
    cli(SWEEP, "--steps 448 --slots 4 --out run --resume")
    assert untimed("run").groupby("run")["update"].agg(list).tolist() == [list(range(1, 8))] * 6
    agent, state = saved.load(run, 4)
    assert_trees_close(saved.load("run", 4)[1], agent.fit(state, 448), 1e-5)

    newest = max(Path("run/checkpoint").glob("index-*"), key=lambda p: int(p.stem[6:]))
    whole = newest.read_text()
    for text in (whole[:50], whole.replace(", 7, false", ", 6, false", 1)):
        newest.write_text(text)
        with pytest.warns(UserWarning, match=f"{newest.name} is damaged"):
            assert_trees_close(saved.load("run", 4)[1], state)
    newest.write_text(whole)
    part = Path(f"run/checkpoint/part-{read(newest)['runs']['4'][0]}")
    (part / "save-0" / "_METADATA").write_text("")
    Path("run/metrics.csv").unlink()
    errors = cli("sweep CartPole-v1 --slots 4 --out run --resume").err
    assert f"{part.name}/save-0 is damaged" in errors and "metrics.csv has lost rows" in errors
    assert untimed("run").groupby("run")["update"].agg(list).tolist() == [[6, 7]] * 6
    assert_trees_close(saved.load("run", 4)[1], agent.fit(state, 448), 1e-5)


def test_rows_may_differ_in_the_environment_and_the_curiosity_and_a_nan_is_marked(cli):
    Path("rows.json").write_text(json.dumps([{"env.size": 3}, {"env.size": 4, "curiosity": "rnd"}]))
    flags = "--rows rows.json --grid learning_rate=1e-3,1e30 --seeds 1 --steps 192 --out run"
    cli("sweep DeepSea-bsuite", SIZES, flags)
    results = pd.read_csv("run/results.csv")
    assert results["env.size"].tolist() == [3, 3, 4, 4]
    assert results["diverged"].tolist() == [False, True, False, True]
    assert read("run/summary.json")["programs"] == 2
    agent, state = saved.load("run", 2)
    assert state.envs.obs.shape == (8, 4, 4) and agent.stages[-1].name == "rnd"
    assert (pd.read_csv("run/metrics.csv")["learning_rate"].between(1e-5, 1.1e-3)).all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid gama=0.9,1", "nearest is 'gamma'"),
        ("--grid gamma", "NAME=VALUE"),
        ("--grid gamma=0,9,0,99", "repeats a value"),
        ("--grid gamma=0.9,1 --set gamma=1", "set or swept"),
        ("--grid minibatches=4,7", "must divide"),
        ("--rows absent.json", "No such file"),
        ("--seeds 0", "--seeds must be"),
        ("--coordinator localhost:1", "go together"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(cli, flags, message):
    assert message in cli("sweep CartPole-v1", flags, code=2).err
    assert not list(Path().iterdir())


def test_the_interquartile_mean_drops_a_quarter_at_each_end_and_one_seed_has_no_spread():
    assert statistics.iqm(np.array([[9e9], [2], [-9e9], [4], [6]])).tolist() == [4]
    assert np.isnan(statistics.interval(np.array([[3.0, 5.0]]), statistics.iqm)).all()


def test_a_means_interval_is_about_two_standard_errors():
    scores = np.random.default_rng(0).normal(size=400)
    expected = scores.mean() + np.array([-1.96, 1.96]) * stats.sem(scores)
    np.testing.assert_allclose(statistics.interval(scores, np.mean), expected, atol=0.012)


@pytest.mark.learns
def test_a_sweep_tells_a_rate_that_learns_from_one_that_does_not():
    grid = {"learning_rate": [0, 1e-3]}
    result = sweep.sweep(configs.Sweep("CartPole-v1", seeds=6, grid=grid, steps=1e5, num_envs=32))
    frozen, learned = result.tables["results"].groupby("learning_rate")["eval_return"].median()
    assert frozen < 100
    assert learned > 300


def test_each_method_keeps_its_own_metrics(cli):
    cli(f"sweep CartPole-v1 {SIZES} --seeds 1 --grid algo=ppo,pqn --steps 128 --out both")
    given = pd.read_csv("both/metrics.csv").groupby("run").count()
    assert given["ppo.entropy"].tolist() == given["kl"].tolist() == [2, 0]
    assert given["pqn.q"].tolist() == [0, 2] and given["loss"].tolist() == [2, 2]
