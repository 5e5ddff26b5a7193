"""Runs docs/tutorials/method.md as it is written, at a small size."""

import re
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from folders import SIZES, read, wait_for_rows
from jaxrl.experiments import saved
from jaxrl.experiments.cli import main
from toys import KEY, finish, python

DOCS = Path(__file__).parents[1] / "docs"
SMALL = f"{SIZES} --steps 640 --set network.encoder.hidden=8".split()


@pytest.mark.slow
def test_the_tutorial_takes_five_commands_and_under_40_lines(tmp_path, monkeypatch):
    page = (DOCS / "tutorials" / "method.md").read_text().replace("\\\n", "")
    blocks = re.findall(r"(?s)```sh\n(.*?)```", page)
    tune, sweep, resume, compare, export = (shlex.split(x)[1:] for x in blocks)
    idea, use = re.findall(r"(?s)```python[^\n]*\n(.*?)```", page)
    assert (DOCS / "examples" / "idea.py").read_text().endswith(idea)
    assert (idea + use).count("\n") < 40
    shutil.copy(DOCS / "examples" / "idea.py", tmp_path)
    monkeypatch.chdir(tmp_path)

    assert main([*tune, *SMALL, "--trials", "4", "--slots", "8"]) == 0
    small = [*SMALL, "--eval-every", "320"]
    process = python("-m", "jaxrl", *sweep, *small, "--checkpoint-seconds", "0")
    wait_for_rows(process, "runs/all", 8 * 6)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert not Path("runs/all/summary.json").exists()
    assert main([*resume, *small]) == main(compare) == main(export) == 0

    results = pd.read_csv("runs/all/results.csv")
    assert results.groupby(["env", "algo"])["seed"].nunique().tolist() == [8] * 6
    assert set(results["stray.scale"].dropna()) == {*read("runs/tuned/best.json")[0].values()}
    assert results.loc[24, ["env", "algo"]].tolist() == ["MountainCar-v0", "idea.py:stray"]
    for name, steps in (("metrics", range(64, 641, 64)), ("evaluations", (0, 320, 640))):
        logged = pd.read_csv(f"runs/all/{name}.csv").groupby("run")["env_steps"].agg(list)
        assert logged.tolist() == [list(steps)] * 48
    comparison = pd.read_csv("runs/figures/comparison.csv")
    assert comparison[["method", "seeds", "tasks"]].values.tolist() == [
        ["PPO", 8, 3],
        ["Stray", 8, 3],
    ]

    barred = "import sys; sys.modules.update(dict.fromkeys(['jaxrl', 'flax', 'gymnax']))\n"
    out, _ = finish(python("-c", barred + use))
    agent, state = saved.load("runs/all", 24, best=True, agent="idea.py:stray")
    obs = np.float32([[-0.5, 0.02], [-0.5, -0.02]])
    assert out.strip() == str(agent.policy(state)(KEY, (), obs, np.ones(2, bool))[1])
