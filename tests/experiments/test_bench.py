import pandas as pd
import pytest

from folders import read
from jaxrl.experiments.bench import suite, worker, workloads


def test_a_ratio_is_taken_within_each_round():
    seconds = {"a": [11, 1, 2, 4], "b": [7, 2, 6, 4]}
    rounds = pd.DataFrame(
        {"round": n, "contender": name, "seconds": x, "cpu_seconds": 2 * x, "work": 8}
        | {"result": len(name) + (name == "b"), "peak_mb": n}
        for name, times in seconds.items()
        for n, x in enumerate(times)
    )
    benchmark = suite.Benchmark("steps", {}, [("a", "b"), ("a", "absent")], suite._learns_as_well)
    speeds, ratios = suite.summarize(benchmark, rounds)
    columns = ["median_per_second", "per_cpu_second", "compile_seconds", "peak_mb"]
    assert speeds[columns].to_numpy().tolist() == [[4, 2, 9, 3], [2, 1, 3, 3]]
    assert ratios.to_numpy().tolist() == [["a / b", 2, 1, 3, False]]


@pytest.mark.slow
def test_contenders_do_the_same_work_in_their_own_processes(cli):
    cli("bench microgrid --rounds 1 --num-envs 4 --out grid")
    summary, rounds = read("grid/summary.json"), pd.read_csv("grid/rounds.csv").query("round == 1")
    assert rounds["work"].tolist() == [4 * 240] * 3
    speeds = [x["median_per_second"] for x in summary["contenders"]]
    assert speeds == pytest.approx((4 * 240 / rounds["seconds"]).tolist())
    assert summary["ratios"][0]["agree"]


def test_a_benchmark_that_runs_out_of_time_says_so(cli):
    assert "out of time" in cli("bench bloch --minutes 0.01", code=1).err


@pytest.mark.slow
def test_the_bloch_gradient_in_blocks_is_that_of_float64(optimized):
    pulses, error = workloads.bloch(gradient=True, fast=True, pulses=35)(worker.Timer(), 0)
    assert pulses == 20 * 35
    assert 0 < error < 1e-4
