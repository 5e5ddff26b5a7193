import math
import sys

import jax
import jax.numpy as jnp
import pandas as pd
import pytest

from folders import read
from jaxrl.experiments.bench import command, kernels, launches
from jaxrl.experiments.bench.config import Bench

PROGRAM = """HloModule example

%fused (x: f32[2]) -> f32[2] {
  ROOT %inner = f32[2]{0} negate(%x)
}

%dear (x: f32[2]) -> f32[2] {
  %one = f32[2]{0} copy(%x)
  ROOT %two = f32[2]{0} copy(%one)
}

%body.1 (x: (s32[], f32[2])) -> (s32[], f32[2]) {
  %x = (s32[], /*index=1*/f32[2]{0}) parameter(0)
  %begun = f32[2]{0} all-reduce-start(%x), to_apply=%dear
  %ended = f32[2]{0} all-reduce-done(%begun)
  ROOT %side = f32[2]{0} conditional(%x), branch_computations={%dear, %fused}
}

ENTRY %main (x: f32[2]) -> f32[2] {
  %first = f32[2]{0} fusion(%x), kind=kLoop, calls=%dear
  %known = (s32[], f32[2]{0}) while(%x), body=%body.1, backend_config={"known_trip_count":{"n":"5"}}
  %open = f32[2]{0} while(%x), condition=%fused, body=%dear
  ROOT %last = f32[2]{0} call(%x), to_apply=%dear
}
"""


def test_launches_are_counted_through_loops_and_branches():
    assert kernels.count(PROGRAM) == {
        "launches": 1 + 5 * 2 + 2 + 2,
        "branches": 6,
        "all_reduces": 5,
    }


def test_a_compiled_loop_counts_once_for_each_turn():
    def launches(turns):
        loop = jax.jit(lambda x: jax.lax.fori_loop(0, turns, lambda _, x: jnp.sin(x @ x), x))
        return kernels.costs(loop.lower(jnp.ones((64, 64))).compile())["launches"]

    assert launches(30) - launches(20) == launches(20) - launches(10) >= 20


@pytest.mark.slow
def test_a_programs_costs_come_from_a_process_of_its_own(cli):
    cli("bench launches --only two-devices --out run")
    (row,) = read("run/summary.json")["launches"]
    assert (row["program"], row["card"]) == ("two-devices", "2 CPU devices")
    assert 32 < row["all_reduces"] <= 40  # one for each of the 32 minibatches, and a few more


def test_a_program_that_fails_or_comes_too_late_is_named():
    jobs = {("standard", "jaxrl"): [sys.executable, "-c", "raise SystemExit('no compiler')"]}
    assert launches.tabulate(Bench("launches"), jobs, math.inf).failure == "standard: no compiler"
    assert launches.tabulate(Bench("launches"), jobs, -math.inf).failure == "standard: out of time"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "steps"), [("train --num-envs 8", 128), ("sweep --seeds 3", 192)]
)
def test_the_speed_is_that_of_the_rounds_after_the_first(words, steps, cli, monkeypatch):
    small = {"num_envs": 4, "num_steps": 8, "epochs": 1, "minibatches": 2}
    monkeypatch.setitem(command.TRAIN, "ppo", ("CartPole-v1", small, 64))
    monkeypatch.setattr(command, "SMALL", small)
    monkeypatch.setattr(command, "SMALL_STEPS", 64)
    cli("bench", words, "--rounds 1 --out run")
    summary, rounds = read("run/summary.json"), pd.read_csv("run/rounds.csv")
    assert rounds["env_steps"].tolist() == [steps] * 2
    assert summary["median_steps_per_second"] == pytest.approx(steps / rounds["run_seconds"][1])
    assert summary["compile_seconds"] == pytest.approx(rounds["compile_seconds"][0])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "nearest is 'train'"),
        ("launches --only standerd", "nearest is 'standard'"),
        ("train --only standard", "--only is for launches"),
        ("sweep --algo dqn", "are for train"),
        ("train --algo sac --env Acrobot-v1", "use ppo, a2c, a3c, a3c++, pqn or dqn"),
        ("all --minutes 5", "run `python -m benchmarks all`"),
        ("train --peer-python rejax-env/bin/python", "run `python -m benchmarks train`"),
    ],
)
def test_what_is_not_here_is_refused(cli, words, message):
    assert message in cli("bench", words, code=2).err
