import shutil
from pathlib import Path

import jax
import pandas as pd
import pytest

from folders import TRAIN, contents, read, untimed
from jaxrl.experiments import configs, flags, generic, saved
from jaxrl.experiments.cli import main
from toys import assert_trees_close, finish, python


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert main([*TRAIN.split(), "--steps", "6.4e2", "--out", str(out)]) == 0
    return out


def test_a_run_leaves_its_folder(run):
    summary, config = read(run / "summary.json"), read(run / "config.json")
    assert summary["env_steps"] == 640
    assert summary["steps_per_second"] == pytest.approx(640 / summary["run_seconds"])
    assert summary["compile_seconds"] > 0
    assert config["settings"]["num_envs"] == 8
    assert config["settings"]["env.gravity"] == 9.8
    assert config["versions"]["jax"] == jax.__version__
    assert untimed(run)["env_steps"].tolist() == list(range(64, 641, 64))
    assert (run / "training.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_seed_fixes_all_but_the_timings(run, cli):
    printed = cli(TRAIN, "--steps 640")
    (again,) = Path("runs").iterdir()
    assert str(again) in printed.out
    assert printed.err == ""
    assert untimed(again).equals(untimed(run))
    cli(TRAIN, "--steps 640 --seed 1 --out other")
    assert not untimed("other").equals(untimed(run))


def test_from_python_nothing_is_written(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sizes = {"num_steps": 8, "epochs": 1, "minibatches": 2, "network.encoder.hidden": 8}
    result = generic.train(configs.Train("CartPole-v1", steps=640, num_envs=8, set=sizes))
    assert not list(tmp_path.iterdir())
    assert len(result.tables["metrics"]) == 10
    assert_trees_close(result.state, saved.load(run)[1])


def test_evaluate_repeats_the_runs_score_and_leaves_it_alone(run, cli):
    before = contents(run)
    cli("evaluate", run, "--out greedy")
    cli("evaluate", run, "--out drawn --sample --episodes 200")
    assert read("greedy/summary.json")["eval_return"] == read(run / "summary.json")["eval_return"]
    drawn = pd.read_csv("drawn/episodes.csv")["return"]
    assert len(drawn) == 200
    assert drawn.mean() == pytest.approx(22, abs=6)  # ten small updates leave it nearly random
    assert contents(run) == before


def test_nothing_is_overwritten(run, cli):
    before = contents(run)
    assert "--resume" in cli(TRAIN, "--out", run, code=2).err
    cli("evaluate", run, "--out", run, code=2)
    assert contents(run) == before
    Path("mine").mkdir()
    Path("mine/metrics.csv").write_text("precious")
    assert "already holds metrics.csv" in cli(TRAIN, "--out mine --resume", code=2).err
    assert "Not a directory" in cli(TRAIN, "--out mine/metrics.csv", code=2).err
    assert contents("mine") == {Path("mine/metrics.csv"): b"precious"}


@pytest.mark.slow
def test_a_run_that_turns_nan_stops_and_keeps_its_last_good_state(cli):
    printed = cli(TRAIN, "--set learning_rate=1e30 --out run", code=1)
    update = read("run/summary.json")["diverged_at_update"]
    assert f"update {update} was not finite; try a lower" in printed.err
    _, state = saved.load("run")
    assert state.updates == update - 1
    assert all(jax.numpy.isfinite(x).all() for x in jax.tree.leaves(state.params))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian CartPole-v1", "nearest is 'train'"),
        ("train Cartpole", "nearest is 'CartPole-v1'"),
        ("train CartPole-v1 --algo pp", "nearest is 'ppo'"),
        ("train CartPole-v1 --set lr", "NAME=VALUE"),
        ("train CartPole-v1 --set gama=1", "nearest is 'gamma'"),
        ("train CartPole-v1 --set env.gravty=1", "nearest is 'env.gravity'"),
        ("train CartPole-v1 --set gamma=0,9", "gamma must be a finite number"),
        ("train CartPole-v1 --set lam=1 --set lam=0", "lam twice"),
        ("train CartPole-v1 --set minibatches=7", "minibatches=8"),
        ("train CartPole-v1 --num-envs 0", "num_envs must be at least 1"),
        ("train CartPole-v1 --steps nan", "--steps must be"),
        ("train CartPole-v1 --seed -1", "--seed must be"),
        ("train CartPole-v1 --network conv", "use the MLP"),
        ("train CartPole-v1 --step 5", "--steps"),
        ("train Catch-bsuite --set env.rows=-1", "rows': -1"),
        ("train DeepSea-bsuite --set env.size=0", "size': 0"),
        ("train CartPole-v1 --out gs://bucket/run", "is a URL"),
        ("evaluate nowhere", "no config.json"),
        ("bench train --peer-python nowhere", "--peer-python"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(cli, command, message):
    assert message in cli(command, code=2).err
    assert not list(Path().iterdir())


def test_a_damaged_run_is_reported(run, cli):
    shutil.copytree(run, "run")
    shutil.rmtree("run/checkpoint")
    assert "holds no checkpoint" in cli("evaluate run", code=2).err
    Path("run/config.json").write_text('{"format_version": 99, "command": "train"}')
    assert "upgrade" in cli("evaluate run", code=2).err
    Path("run/config.json").write_text("{")
    assert "not JSON" in cli("evaluate run", code=2).err


def test_values_are_read_as_people_type_them():
    typed = ["a=1e-3", "b = True", "c=64,32", "d=[8]", "e=None", "f-g=relu", "h=[1,2],[3]"]
    expected = [1e-3, True, [64, 32], [8], None, "relu", [[1, 2], [3]]]
    names = ["a", "b", "c", "d", "e", "f_g", "h"]
    assert flags.assignments("--set", typed) == dict(zip(names, expected, strict=True))


def test_the_module_is_the_same_program():
    assert "jaxrl microgrid train" in finish(python("-m", "jaxrl", "--help"))[0]


@pytest.mark.slow
@pytest.mark.learns
def test_a_recurrent_agent_remembers():
    config = configs.Train("MemoryChain-bsuite", recurrent=True, steps=1e5)
    assert generic.train(config).summary["eval_return"] >= 0.9


@pytest.mark.slow
@pytest.mark.learns
def test_curiosity_finds_the_treasure_in_the_deep_sea():
    config = configs.Train("DeepSea-bsuite", curiosity=True, steps=2.5e5, set={"env.size": 14})
    assert generic.train(config).summary["eval_return"] > 0.5
