import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxrl import envs
from jaxrl.envs.series import COLUMNS, synthetic_series
from jaxrl.experiments import configs, microgrid, saved
from jaxrl.experiments.cli import main
from jaxrl.experiments.microgrid import scores, study
from jaxrl.experiments.runs.training import evaluation_key

SMALL = "microgrid train --preset paper --steps 2304 --num-envs 32"
SMALL += " --set env.houses=10 --set env.loads=15"
SCENARIO = {
    "name": "=$x^$",
    "preset": "latest",
    "day": 0,
    "battery_kwh": 100,
    "tcls": {"c_a": [0], "c_m": [0], "q": [0], "power": [2], "indoor_c": [16], "mass_c": [16]},
    "loads": {"sensitivity": [0.5], "patience": [5]},
    "actions": [10] * 24,
    "draws": [[0.5]] * 24,
}


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def write_series(path, values):
    pd.DataFrame(np.reshape(values, (-1, 4)), columns=COLUMNS).to_csv(path, index=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    write_series(data := folder / "series.csv", synthetic_series().values[:6])
    flags = ["--data", str(data), "--test-days", "1-2", "--out", str(folder / "run")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scores, "episodes_for", lambda days: 4)  # as `few_episodes` does
        assert main([*SMALL.split(), *flags]) == 0
    data.unlink()  # the run must stand alone
    return folder / "run"


@pytest.mark.slow
def test_training_never_sees_the_test_days(run):
    history = pd.read_csv(run / "training_days.csv")
    assert list(history) == ["env_steps", "day", "episodes", "return"]
    assert set(history["day"]) == {0, 3, 4, 5}
    assert summary(run)["days_overlap"] is False
    totals = (history["episodes"] * history["return"]).groupby(history["env_steps"]).sum()
    np.testing.assert_allclose(totals / 32, pd.read_csv(run / "metrics.csv")["return"], atol=1e-5)


@pytest.mark.slow
def test_the_summary_is_the_mean_of_the_days(run):
    days, found = pd.read_csv(run / "days.csv"), summary(run)
    assert list(days) == ["day", "return", "random", "retailer", "best_constant"]
    assert days["day"].tolist() == [1, 2]
    means = days.drop(columns="day").mean().to_dict()
    assert {"return": found["test_return"], **found["baselines"]} == pytest.approx(means, abs=1e-6)
    assert means["best_constant"] >= means["retailer"] > means["random"]
    pictures = {path.stem for path in run.glob("*.png")}
    assert pictures == {"days", "flows_day_1", "profit", "training", "training_days"}


@pytest.mark.slow
def test_evaluate_takes_the_runs_own_data_and_days(run, cli, few_episodes):
    cli("microgrid evaluate", run, "--out same")
    assert Path("same/days.csv").read_text() == (run / "days.csv").read_text()
    cli("microgrid evaluate", run, "--test-days 2-3 --plot-days 4-5 --out other")
    assert summary("other")["days_overlap"] is True
    assert Path("other/flows_day_5.png").exists()
    assert pd.read_csv("other/days.csv").iloc[0].equals(pd.read_csv("same/days.csv").iloc[1])
    assert saved.evaluate(configs.Evaluate(run)).agent.env_params.days.tolist() == [1, 2]


@pytest.mark.slow
def test_evaluate_knows_a_training_day_in_another_file(run, cli, few_episodes):
    write_series("other.csv", synthetic_series().values[[100, 101, 3]])
    cli("microgrid evaluate", run, "--data other.csv --test-days 2 --out other")
    assert summary("other")["days_overlap"] is True  # though its own day 2 was a test day


@pytest.mark.slow
def test_a_run_has_seen_the_days_that_its_start_trained_on(run):
    record, (agent, _) = json.loads((run / "config.json").read_text()), saved.load(run)
    day = agent.env.days[0]
    other = agent.replace(env=envs.make("Microgrid", days=str(day + 1))[0])
    new, begun = configs.MicrogridTrain(), configs.MicrogridTrain(from_=run)
    assert [study.has_seen(x, record, other, [day]) for x in (new, begun)] == [False, True]


def test_a_run_resumes_on_the_same_numbers_only(run, cli, few_episodes):
    shutil.copytree(run, "run")
    write_series("moved.csv", synthetic_series().values[:6])
    write_series("other.csv", synthetic_series().values[1:7])
    again = f"{SMALL} --test-days 1-2 --steps 3072 --out run --resume --data"
    copy = "give the run's own copy, run/checkpoint/"
    for data, cause in (("other.csv", "other numbers than other.csv"), ("gone", "no longer there")):
        error = cli(again, data, code=2).err
        assert cause in error and copy in error
    cli(again, "moved.csv")
    steps = pd.read_csv("run/training_days.csv")["env_steps"]
    assert steps.unique().tolist() == [768, 1536, 2304, 3072]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--test-days 360-365", "--test-days: day 365 is out of range"),
        ("--plot-days 400", "--plot-days: day 400"),
        ("--test-days 0-364", "no day to train on"),
        ("--data absent.csv", "absent.csv: No such file"),
        ("--set env.days=3", "use --train-days"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(cli, flags, message):
    assert message in cli("microgrid train", flags, code=2).err
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_plan_stores_free_wind_for_the_dear_evening(cli, few_episodes):
    write_series("day.csv", [[10, 20, 1, 0]] * 12 + [[0, 20, 500, 0]] * 12)
    text = Path("day.csv").read_text()
    Path("day.csv").write_text(text.replace("buy_cents_kwh", "buy_cents_kwh_checked"))
    cold = "--set env.power=0 --set env.power_std=0 --set env.q_std=0 --set env.c_a=0"
    cold += " --set env.c_a_std=0 --set env.start_min_c=17 --set env.start_max_c=17"
    sizes = (
        "--set env.houses=1 --set env.loads=10 --set env.sensitivity=0 --set env.sensitivity_std=0"
    )
    cli("microgrid plan --preset paper --data day.csv --test-days 0", cold, sizes, "--out p")
    plan, found = pd.read_csv("p/plan.csv"), summary("p")
    assert list(plan) == ["day", "hour", "action"] and plan["hour"].tolist() == list(range(24))
    assert (plan["action"][:12] % 2 == 1).all()  # it charges, as all the surplus is needed
    assert found["test_return"] > found["baselines"]["retailer"] + 2.9  # 58 kWh at €5
    assert found["cold_degree_hours"]["plan"] == pytest.approx(2 * 24)
    assert found["warm_degree_hours"]["plan"] == 0


@pytest.mark.slow
def test_replay_matches_the_original_codes_recording(recorded, cli, optimized):
    cli(
        "microgrid replay",
        recorded / "scenarios.json",
        "--data",
        recorded / "series.csv",
        "--out r",
    )
    found, expected = pd.read_csv("r/hours.csv"), pd.read_csv(recorded / "hours.csv")
    assert list(found) == list(expected)
    assert found.pop("scenario").equals(expected.pop("scenario"))
    for name in expected:
        tolerance = 0.01 if name.endswith("_kwh") else 1e-5 if name == "reward" else 1e-3
        np.testing.assert_allclose(found[name], expected[name], 0, tolerance, err_msg=name)


def test_replay_follows_a_day_worked_by_hand_and_keeps_its_name_as_text(cli):
    write_series("calm.csv", [[0, 0, 5, 1]] * 24)
    Path("day.json").write_text(json.dumps([SCENARIO]))
    cli("microgrid replay day.json --data calm.csv --out r")
    hours = pd.read_csv("r/hours.csv")
    assert hours["scenario"][0] == "'=$x^$"
    assert hours["indoor_mean_c"][:3].tolist() == [18, 20, 20]
    assert hours["battery_kwh"][0] == pytest.approx(97.6)
    assert hours["reward"][0] == pytest.approx((0.4 * 5.48 + 2 * 3.2 - 0.24 * 5.97) / 1e4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "used twice"),
        ({"day": 365}, "day must be a whole number from 0 to 364"),
        ({"actions": [0] * 23 + [80]}, "actions[23] must be a whole number from 0 to 79"),
        ({"draws": [[0.5, 0.5]] * 24}, "draws must be 24 lists of 1 numbers"),
        ({"battery_kwh": "full"}, "battery_kwh must be a finite number from 0 to 500"),
        ({"loads": {"sensitivity": [0.5]}}, "loads.patience is missing"),
        ({"preset": "last"}, "unknown preset"),
    ],
)
def test_a_bad_scenario_is_named(cli, change, message):
    Path("days.json").write_text(json.dumps([SCENARIO, SCENARIO | change]))
    error = cli("microgrid replay days.json", code=2).err
    assert "days.json, scenario 2" in error
    assert message in error


@pytest.mark.slow
@pytest.mark.learns
def test_the_operator_beats_the_best_constant_on_unseen_days():
    config = configs.MicrogridSweep(2.5e5, preset="paper", test_days="100-109", seeds=3)
    found = microgrid.sweep(config)
    days, keys = list(range(100, 110)), [evaluation_key(seed) for seed in range(3)]
    baselines, _ = scores.baselines(*envs.make("Microgrid", preset="paper"), keys[0], days)
    (constant,) = (x for x in baselines if x.name == "best_constant")
    to_beat = np.mean([scores.play(constant, key, days)["return"] for key in keys])
    assert found.summary["synthetic"] and not found.summary["days_overlap"]
    assert found.tables["results"]["eval_return"].mean() > to_beat + 0.03
