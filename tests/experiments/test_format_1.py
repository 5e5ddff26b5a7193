"""What the release abb8f68 stored. `plays.json` has what its agents made of their observations."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from folders import read, untimed
from jaxrl.experiments import saved
from toys import KEY

STORED = Path(__file__).parents[1] / "format_1"


def assert_plays_as_it_did(name, agent, state):
    obs, then = state.envs.obs, read(STORED / "plays.json")[name]
    carry = agent.initial_carry(len(obs))
    for first in (True, False):
        carry, *now = agent.policy(state)(KEY, carry, obs, np.full(len(obs), first))
    for part, found in zip(("action", "log_prob", "value"), now, strict=True):
        np.testing.assert_allclose(found, then[part], atol=1e-4, err_msg=part)


@pytest.mark.parametrize("name", ["gru", "microgrid"])
def test_a_memory_and_a_vote_play_as_they_did(name):
    assert_plays_as_it_did(name, *saved.load(STORED / name))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gru", "microgrid"])
def test_they_go_on_training(name, cli):
    shutil.copytree(STORED / name, "run")
    cli("--config run --steps 384 --out run --resume")
    before, after = untimed(STORED / name), untimed("run")
    pd.testing.assert_frame_equal(after[: len(before)], before, check_dtype=False)
    assert after["env_steps"].iloc[-1] == 384
    assert saved.load("run")[1].updates == len(after)


@pytest.mark.slow
def test_a_mazes_journal_is_kept_but_for_a_row_that_was_cut(cli):
    shutil.copytree(STORED / "maze", "run")
    journal = Path("run/checkpoint/trials.csv")
    journal.write_text(journal.read_text()[:-9])
    cli("--config run --out run --resume")
    now, then = (pd.read_csv(Path(x, "trials.csv")) for x in ("run", STORED / "maze"))
    assert len(now) == 9 and np.isclose(now, then, atol=1e-6).all(1).sum() >= 8
    summary = read("run/summary.json")
    assert summary["trials_per_second"] * summary["run_seconds"] == pytest.approx(1)


@pytest.mark.slow
def test_a_pulse_studys_finished_run_is_kept(cli):
    shutil.copytree(STORED / "rf", "run")
    cli("--config run --out run --resume")
    for name in ("pulse2.mat", "metrics.csv"):
        assert Path("run", name).read_bytes() == (STORED / "rf" / name).read_bytes()


@pytest.mark.parametrize(("name", "run"), [("train", None), ("sweep", 1)])
def test_format_1_opens_and_plays_as_it_did(name, run, cli):
    cli("evaluate", STORED / name, "--out now", "" if run is None else f"--run {run} --seed {run}")
    if run is None:
        then = read(STORED / name / "summary.json")["eval_return"]
    else:
        then = pd.read_csv(STORED / name / "results.csv")["eval_return"][run]
    assert then > 100  # far from a blank agent's
    assert read("now/summary.json")["eval_return"] == pytest.approx(then, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "flags"), [("train", ""), ("sweep", "--seeds 2")])
def test_format_1_resumes(name, flags, cli):
    shutil.copytree(STORED / name, "run")
    sizes = "--num-envs 16 --set num_steps=128 --set network.encoder.hidden=4"
    cli(
        name,
        "CartPole-v1",
        sizes,
        flags,
        "--set learning_rate=0.02 --steps 22528 --out run --resume",
    )
    assert untimed("run")["update"].max() == 11
    assert len(untimed("run")) == len(untimed(STORED / name)) * 11 // 10
