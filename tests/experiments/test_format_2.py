"""What the release 5724526 stored. `plays.json` has what its agents made of their observations."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from folders import read, untimed
from jaxrl.core.normalization import Moments
from jaxrl.experiments import saved
from jaxrl.experiments.runs.upgrade import upgraded
from jaxrl.runtime import upgrade
from toys import KEY, tiny

STORED = Path(__file__).parents[1] / "format_2"
GAUGES = f"{STORED / 'gauges.py'}:Gauges"
RUNS = {  # where each agent is, and what `saved.load` needs besides
    "buffer": ("buffer", {}),
    "critics": ("critics", {}),
    "centred": ("centred", {}),
    "flattened": ("flattened", {"env": GAUGES}),
    "sweep": ("sweep", {"run": 3}),
    "search": ("search/fresh-2", {"run": 1}),
}


@pytest.mark.parametrize("name", RUNS)
def test_it_plays_as_it_did_and_its_critic_means_the_same(name):
    folder, options = RUNS[name]
    (agent, state), then = saved.load(STORED / folder, **options), read(STORED / "plays.json")[name]
    _, *now = agent.policy(state)(KEY, (), state.envs.obs, np.ones(4, bool))
    for part, found in zip(("action", "log_prob", "value"), now, strict=True):
        np.testing.assert_allclose(found, then[part], atol=1e-4, err_msg=part)
    unit, level = state.value_scale.unit(0.99), state.value_scale.level(0.99)
    assert unit == pytest.approx(then["reward_unit"], rel=1e-4)
    assert unit * level == pytest.approx(then["reward_centre"] / (1 - 0.99), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("buffer", "train CartPole-v1 --steps 256"),
        ("critics", "train Pendulum-v1 --steps 64"),
        ("centred", "train Pendulum-v1 --steps 768"),
        ("flattened", "train gauges.py:Gauges --steps 320"),
        ("sweep", "sweep Pendulum-v1 --steps 320"),
        ("search", "tune CartPole-v1 --range learning_rate=1e-4:1e-1:log --trials 4"),
    ],
)
def test_it_goes_on_training(name, command, cli):
    shutil.copytree(STORED / name, "run")
    shutil.copy(STORED / "gauges.py", ".")
    cli(command, "--out run --resume")
    before, after = untimed(STORED / name), untimed("run")
    pd.testing.assert_frame_equal(after[: len(before)], before, check_dtype=False)
    assert len(after) > len(before) and np.isfinite(after["loss"]).all()
    assert "warnings" not in read("run/summary.json")


def test_the_best_weights_open():
    _, best = saved.load(STORED / "centred", best=True)
    scores = pd.read_csv(STORED / "centred" / "evaluations.csv")
    assert 64 * best.updates == scores["env_steps"][scores["eval_return"].idxmax()]


def test_each_run_of_a_sweep_keeps_what_its_environment_was(tmp_path):
    rows = [{"env": "atari:pong"}, {"env": "Microgrid"}, {"env": "Brax:ant"}, {"env": "Maze"}]
    record = {"format_version": 2, "env": "", "settings": {}, "rows": rows}
    assert upgraded(record, tmp_path)["row_settings"] == [
        {"env.protocol": "suite"},
        {"env.preset": "paper", "env.lookback": False},
        {"env.critic_only": []},
        {},
    ]
    own = {
        "format_version": 2,
        "env": "Microgrid",
        "settings": {"env.preset": "latest", "env.lookback": True},
    }
    assert upgraded(own, tmp_path) == own
    assert upgraded(record | {"format_version": 3}, tmp_path) == record | {"format_version": 3}


def test_cartpoles_derived_fields_follow_again_unless_they_were_stale():
    record = read(STORED / "buffer" / "config.json")
    record["settings"]["env.length"] = 1.0
    settings = upgraded(record, STORED / "buffer" / "checkpoint")["settings"]
    assert (settings["env.total_mass"], settings["env.polemass_length"]) == (None, 0.05)


def test_a_reading_that_never_varied_reaches_the_network_as_it_did():
    stored = {f"reward_scale.moments.{name}": 1.0 for name in ("count", "mean", "variance")}
    mean = np.float32([0, 12, 12])
    stored |= {"obs_moments.mean": mean, "obs_moments.variance": np.float32([0, 0, 4])}
    variance = upgrade.arrays(2, stored, {}, tiny())["obs_moments.variance"]
    moments = Moments.empty((3,)).replace(mean=mean, variance=variance)
    np.testing.assert_allclose(moments.standardizer()(mean + np.array([1, -1, 1])), [10, -10, 0.5])


def test_an_rnd_on_pictures_gets_a_last_layer_that_changes_nothing():
    stored = {f"reward_scale.moments.{name}": 1.0 for name in ("count", "mean", "variance")}
    names = "params.rnd.3.linear", "opt_states.rnd.0.mu.3.linear", "params.noveld.3.linear"
    shapes = dict.fromkeys(names, np.ones((2, 2)))
    found = upgrade.arrays(2, stored | {"params.rnd.0.kernel": 0}, shapes, tiny())
    assert [found[x].tolist() for x in names[:2]] == [[[1, 0], [0, 1]], [[0, 0], [0, 0]]]
    assert names[2] not in found
