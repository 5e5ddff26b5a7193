import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from folders import read
from jaxrl import InputError
from jaxrl.experiments import compare, configs
from jaxrl.experiments.compare import estimates, figures
from jaxrl.experiments.sweep import report

# By task and seed. The tests hold what rliable 1.2.0 made of them, with 5,000 to 50,000 resamples.
OURS = [
    [0.5, 0.3, 0.2, 0.3, 0.3, 0.3, 0.2, 0.2],
    [0.8, 1.1, 0.7, 0.5, 1.4, 2.0, 1.5, 0.6],
    [8.6, 5.2, 2.2, 1.8, 0.7, 6.1, 1.1, 1.6],
]
THEIRS = [
    [0.6, 0.3, 0.5, 0.3, 0.4, 0.8],
    [1.3, 0.8, 0.6, 0.8, 1.8, 0.7],
    [1.7, 1.5, 1.6, 1.9, 1.6, 1.2],
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def swept(name, rows, scores, **record):
    """Writes a sweep's folder. Each run's training return rises evenly from 0 to its score."""
    (folder := Path(name)).mkdir()
    usual = {"format_version": 2, "command": "sweep", "env": "A", "algo": "ppo", "steps": 98}
    record = usual | {"seed": 0, "seeds": len(scores[0]), "settings": {}, "rows": rows} | record
    (folder / "config.json").write_text(json.dumps(record))
    (folder / "summary.json").write_text("{}")
    results = pd.DataFrame({"eval_return": np.ravel(scores)}).rename_axis("run").reset_index()
    steps = record["steps"]
    results.assign(env_steps=steps, diverged=False).to_csv(folder / "results.csv", index=False)
    ends = [
        results.assign(env_steps=steps * x, **{"return": x * results.eval_return})
        for x in np.linspace(0, 1, 15)
    ]
    pd.concat(ends).to_csv(folder / "metrics.csv", index=False)
    return folder


def both(**record):
    tasks = [{"env": name} for name in "ABC"]
    return swept("ours", tasks, OURS, agent="x.py:ours", **record), swept("theirs", tasks, THEIRS)


def tables(*folders, **flags):
    return compare.compare(configs.Compare(folders, **flags)).tables


def test_the_estimates_are_rliables():
    found = tables(*both(), normalize="none")
    comparison = found["comparison"].set_index("method")
    np.testing.assert_allclose(comparison["iqm"], [0.9, 0.99])
    ends = comparison.loc[["ours", "ppo"], ["low", "high"]]
    np.testing.assert_allclose(ends, [[0.6833, 1.2], [0.82, 1.2]], atol=0.011)
    ((winner, loser, chance, *ends),) = found["improvement"].values
    assert (winner, loser, 1 - chance) == ("ppo", "ours", pytest.approx(0.4479166667))
    np.testing.assert_allclose(1 - np.array(ends), [0.6008, 0.2917], atol=0.015)

    def profile(scores):
        return estimates.profile([0.5, 1, 2], scores)

    expected = np.array([[15, 11, 4], [13, 8, 1], [16, 14, 7]]) / 24
    found = estimates.with_interval(profile, np.transpose(OURS), resamples=20_000)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_chance_of_improvement_counts_the_pairs_that_win(seed):
    random = np.random.default_rng(seed)
    a, b = (random.integers(4, size=(random.integers(1, 9), 3)) for _ in range(2))
    assert estimates.improvement(a, b) == pytest.approx((np.sign(a[:, None] - b) + 1).mean() / 2)


def test_it_writes_its_figures_and_says_how_it_normalized(cli):
    printed = cli("compare", *both(), "--bounds B=0.5:2.5 --names =1+1,$\\x$ --out out").out
    for name in figures.NAMES:
        assert Path(f"out/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert Path(f"out/{name}.pdf").read_bytes().startswith(b"%PDF")
    assert read("out/summary.json")["normalization"] in printed
    bounds = pd.read_csv("out/bounds.csv")
    assert bounds.values.tolist() == [["A", 0, 0.8], ["B", 0.5, 2.5], ["C", 0, 8.6]]
    scores = pd.read_csv("out/scores.csv").query('method == "\'=1+1"')["score"]
    expected = (np.array(OURS) - [[0], [0.5], [0]]) / [[0.8], [2], [8.6]]
    np.testing.assert_allclose(scores, expected.ravel(), atol=1e-8)
    curve = pd.read_csv("out/curves.csv").query('method == "\'=1+1" and task == "C"')
    np.testing.assert_allclose(curve["iqm"], curve["env_steps"] / 98 * 2.7, atol=1e-6)


def test_a_method_is_named_by_what_differs_on_one_task():
    rows = [{"env": x, "lam": lam, "env.size": n} for x, n in ("A1", "A2", "B1") for lam in (0, 1)]
    rows = [row | {"gamma": {"A": 0.9, "B": 0.5}[row["env"]]} for row in rows]  # tuned for each
    scores = np.arange(18).reshape(6, 3)
    plain = swept("plain", rows, scores)
    curious = swept("curious", rows[::2], scores[:3], curiosity=True, settings={"icm.scale": 1})
    found = tables(plain, curious)
    assert list(found["bounds"]["task"]) == ["A, env.size=1", "A, env.size=2", "B"]
    names = ["ppo, lam=0", "ppo, lam=1", "ppo, curiosity=icm, lam=0"]
    assert list(found["comparison"]["method"]) == names


def test_an_argument_that_only_some_runs_gave_makes_another_task():
    rows = [{}, {"env.size": 9}]
    assert list(tables(swept("a", rows, [[1, 2, 3]] * 2))["bounds"]["task"]) == [
        "A",
        "A, env.size=9",
    ]


def test_own_environments_are_told_apart_by_their_files():
    def own(name, file, digest, **record):
        return swept(name, [{}], [[1, 2, 3]], env=f"{file}:Walk", inputs={file: digest}, **record)

    tasks = tables(first := own("a", "x.py", "1"), own("b", "y.py", "2"))["bounds"]["task"]
    assert list(tasks) == ["Walk, file=x.py", "Walk, file=y.py"]
    with pytest.raises(InputError, match="file of Walk changed"):
        tables(first, edited := own("c", "x.py", "3", seed=3))
    assert tables(first, edited, same_task=True)["comparison"]["seeds"].tolist() == [6]


def test_runs_are_not_pooled_if_a_file_that_their_environment_read_differs():
    def maze(name, seed):
        record = {"settings": {"env.layout": "m.csv"}, "inputs": {"m.csv": name}, "seed": seed}
        return swept(name, [{}], [[1, 2, 3]], **record)

    with pytest.raises(InputError, match="file of A changed"):
        tables(maze("a", 0), maze("b", 3))


def edit(path, change):
    change(pd.read_csv(path)).to_csv(path, index=False)


def test_runs_that_diverged_are_counted_in_the_tables_and_named_in_the_figures():
    folder = swept("a", [{"lam": 0}, {"lam": 1}], [[1, 2, 3], [4, 5, 6]])
    edit("a/results.csv", lambda x: x.assign(diverged=x["run"] > 2))
    edit("a/metrics.csv", lambda x: x[x["run"] <= 2])
    found = tables(folder)
    assert found["comparison"]["diverged"].tolist() == [0, 3]
    assert found["scores"]["diverged"].tolist() == [False] * 3 + [True] * 3
    _, figure = next(figures.every(found, "return", "none"))
    labels = [x.get_text() for x in figure.axes[0].get_yticklabels()]
    assert labels == ["ppo, lam=0", "ppo, lam=1 (3 of 3 diverged)"]


@pytest.mark.parametrize("kept", ["env_steps < 90", "env_steps > 50", "run != 1", "run < 0"])
def test_a_log_that_has_lost_rows_is_refused(kept):
    edit(swept("a", [{}], [[1, 2, 3]]) / "metrics.csv", lambda x: x.query(kept))
    with pytest.raises(InputError, match=r"metrics\.csv has lost rows"):
        tables("a")


def test_a_run_that_a_stage_stopped_has_lost_no_rows():
    edit(swept("a", [{}], [[1, 2, 3]]) / "metrics.csv", lambda x: x.query("env_steps < 50"))
    edit("a/results.csv", lambda x: x.assign(env_steps=49))
    assert tables("a")["scores"]["eval_return"].tolist() == [1, 2, 3]


def test_tables_that_a_spreadsheet_saved_give_the_same_comparison():
    expected = tables(folder := swept("a", [{}], [[1.5, 2.25, 3]]))
    for path in folder.glob("*.csv"):
        header, *rows = path.read_text().upper().replace(",", ";").replace(".", ",").splitlines()
        lines = [header, *rows[:0:-1], ";" * header.count(";"), rows[0], ""]
        path.write_text("\r\n".join(lines), "utf-8-sig", newline="")
    for name, table in tables(folder).items():
        pd.testing.assert_frame_equal(table, expected[name])


@pytest.mark.filterwarnings("ignore:.*under 3 seeds")
def test_one_seed_has_no_interval():
    rows = [{"lam": 0}, {"lam": 1}]
    found = tables(swept("a", rows, [[1], [2]]))
    results = pd.DataFrame({"eval_return": [1.0, 2.0], "diverged": False})
    for table in (
        *map(found.get, ("comparison", "improvement", "curves", "profiles")),
        report.by_setting(rows, results),
    ):
        assert table[["low", "high"]].isna().all(axis=None)
    assert found["improvement"]["probability"].tolist() == [1]


def test_seeds_from_several_folders_are_pooled_and_unlike_lengths_are_told():
    first, second = (swept(x, [{}], [[1, 2, 3]], seed=seed) for x, seed in (("a", 0), ("b", 3)))
    assert tables(first, second)["comparison"]["seeds"].tolist() == [6]
    with pytest.warns(match="not like for like"):
        tables(first, swept("c", [{}], [[1, 2, 3]], algo="pqn", steps=500))


def test_released_folders_are_compared():
    stored = Path(__file__).parents[1] / "format_1"
    expected = pd.read_csv(stored / "sweep" / "results.csv")["eval_return"]
    with pytest.warns(match="under 3 seeds"):
        assert sorted(tables(stored / "sweep")["scores"]["eval_return"]) == sorted(expected)
        found = tables(stored / "train")["scores"]["eval_return"]
    assert found.tolist() == [read(stored / "train" / "summary.json")["eval_return"]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ours theirs again", "are the same run"),
        ("ours alone", "3 runs on A and 0 on B"),
        ("ours going", "has not finished"),
        ("ours lost", "run 1 of lost has no finite"),
        ("ours absent", "not a run's folder"),
        ("ours --bounds D=0:1", "unknown task"),
        ("ours --bounds A=1:0", "LOW the less"),
        ("ours theirs --names one", "2 different names"),
    ],
)
def test_what_cannot_be_compared_is_refused(cli, words, message):
    both()
    for name in ("again", "going"):
        swept(name, [{}], [[1, 2, 3]])
    swept("alone", [{}], [[1, 2, 3]], algo="pqn")
    swept("lost", [{}], [[1, np.nan, 3]])
    Path("going/summary.json").unlink()
    assert message in cli("compare", words, "--out out", code=2).err
    assert not Path("out").exists()
