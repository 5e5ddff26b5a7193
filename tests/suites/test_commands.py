"""The commands on a suite's environment."""

import json
import sys

import pandas as pd
import pytest

SMALL = "--set num_envs=8 --set num_steps=8 --set minibatches=1 --set epochs=1"


def test_envs_lists_the_suites_and_the_names_of_one(cli):
    assert all(name in cli("envs").out for name in ("CartPole-v1", "craftax", "envpool"))
    assert "gymnasium:Acrobot-v1" in cli("envs gymnasium").out.split()
    assert "navix" in cli("envs nafix", code=2).err


def test_a_missing_suite_gets_one_line(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "navix", None)
    (line,) = cli("train navix:Navix-Empty-5x5-v0", code=2).err.splitlines()
    assert 'pip install "PATH/jaxrl[navix]"' in line


@pytest.mark.slow
def test_success_reaches_the_metrics_and_the_summaries(cli, tmp_path):
    pytest.importorskip("navix")
    env = "navix:Navix-Empty-5x5-v0"
    cli("train", env, "--steps 640 --out run --set env.max_steps_in_episode=20", SMALL)
    metrics = pd.read_csv("run/metrics.csv")
    assert ((metrics["info.success"] > 0) == (metrics["return"] > 0)).all()
    cli("evaluate run --sample --record --out scored")
    assert (tmp_path / "scored/episode.gif").read_bytes().startswith(b"GIF")
    paid = pd.read_csv("scored/episodes.csv")["return"] > 0
    assert 0 < paid.mean() < 1
    assert json.loads((tmp_path / "scored/summary.json").read_text())["eval_success"] == paid.mean()
    assert "the nearest is 'Navix-Empty-5x5-v0'" in cli("train", env[:-3], code=2).err
