import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from folders import SIZES, read, untimed
from jaxrl.experiments import configs
from jaxrl.experiments.cli import main
from jaxrl.runtime.slots import Slots

pytest.importorskip("optuna")
from jaxrl.experiments.tune.search import Search

# Action 1 pays env.pay, three times an episode, so the best trial is that with the highest.
TUNE = (
    f"tune {Path(__file__).parents[1]}/toys.py:Target {SIZES} --steps 576 --set learning_rate=0.05 "
    "--set network.encoder.hidden=8 --range env.pay=1:100:log --range lam=0.5:1 --trials 14 "
    "--seeds 2 --slots 4 --fresh-seeds 2"
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("tune")
    assert main([*TUNE.split(), "--out", str(out)]) == 0
    return out


@pytest.mark.slow
def test_the_winner_is_scored_on_other_seeds_and_its_command_trains_it(run, cli):
    trials, summary = pd.read_csv(run / "trials.csv"), read(run / "summary.json")
    done = trials[trials["state"] == "finished"]
    np.testing.assert_allclose(done["eval_return"], 3 * done["env.pay"], rtol=1e-5)
    assert summary["best"]["env.pay"] == pytest.approx(done["env.pay"].max(), rel=1e-3)
    assert summary["best_return"] == pytest.approx(3 * summary["best"]["env.pay"], rel=1e-5)
    assert summary["default_return"] == 3
    assert set(trials.loc[trials["state"] == "pruned", "env_steps"]) <= {2 * 64, 2 * 192}
    assert summary["env_steps"] == trials["env_steps"].sum() < 0.7 * 14 * 2 * 576
    fresh = pd.read_csv(run / f"fresh-{summary['best_trial']}" / "results.csv")
    assert (set(untimed(run)["seed"]), set(fresh["seed"])) == ({0, 1}, {2, 3})
    assert main([*shlex.split(summary["command"])[1:], "--out", "winner"]) == 0
    assert read("winner/summary.json")["eval_return"] == pytest.approx(summary["best_return"])


@pytest.mark.slow
def test_an_interrupted_search_ends_the_same_in_one_program_and_can_be_extended(
    run, cli, monkeypatch, sigterm_at
):
    compile_, programs = Slots._compile, []
    sigterm_at(21)
    monkeypatch.setattr(Slots, "_compile", lambda *x: programs.append(1) or compile_(*x))
    cli(TUNE, "--out run --resume", code=143)
    assert len(programs) == 1 and untimed("run")["run"].nunique() > 8
    cli(*TUNE.split()[:2], "--out run --resume")
    assert Path("run/trials.csv").read_text() == (run / "trials.csv").read_text()
    assert untimed("run").equals(untimed(run))

    assert "steps was 576" in cli(TUNE, "--steps 640 --out run --resume", code=2).err
    assert "has begun 14" in cli(TUNE, "--trials 9 --out run --resume", code=2).err
    cli(TUNE, "--trials 16 --out run --resume")
    longer = pd.read_csv("run/trials.csv")
    assert len(longer) == 16 and longer[:14].equals(pd.read_csv(run / "trials.csv"))


def test_a_trial_goes_on_only_in_the_best_quarter_so_far():
    search = Search(configs.Tune("CartPole-v1", range={"lam": (0, 1)}, seeds=1), 9, [])
    for number, mark in enumerate([5, 4, 6, 5.5, 5.8, np.nan, 1]):
        search.values(number)
        episodes = np.array([0 if np.isnan(mark) else 2])
        search.note(
            number, 0, 1, {"episodes": episodes, "return_sum": np.nan_to_num(episodes * mark)}
        )
        search.judge([number], {6}, 0)
    states = "running pruned running pruned running running diverged"
    assert [trial.state for trial in search.trials] == states.split()


def test_trials_are_random_until_ten_have_ended_and_each_says_how_it_was_chosen():
    def trials(sampler):
        config = configs.Tune("CartPole-v1", range={"lam": (0, 1)}, seeds=1, sampler=sampler)
        search = Search(config, 1, [])
        for number in range(16):
            search.values(number)
            if (oldest := number - 3) >= 0:  # four train at a time
                search.trials[oldest].scores[0] = search.values(oldest)["lam"]
                search.judge([oldest], set(), 0)
        return search.trials

    ours, random = trials("tpe"), trials("random")
    assert [x.chosen_by for x in ours] == ["random"] * 13 + ["tpe"] * 3
    assert [a.values == b.values for a, b in zip(ours, random, strict=True)] == [True] * 13 + [
        False
    ] * 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give a --range"),
        ("--range lam=1", "LOW:HIGH"),
        ("--range lam=0,5:1", "LOW:HIGH"),
        ("--range lam=1:0.5", "must be less"),
        ("--range lam=0:1:log", "above 0"),
        ("--range lam=0:2", "from 0 to 1"),
        ("--range lamda=0:1", "nearest is 'lam'"),
        ("--range epochs=1:8", "only floats"),
        ("--range lam=0:1 --trials 24 --slots 48", "all 24 trials at once"),
        ("--range lam=0:1 --set lam=1", "not both"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(cli, flags, message):
    assert message in cli("tune CartPole-v1", flags, code=2).err
    assert not list(Path().iterdir())
