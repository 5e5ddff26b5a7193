import runpy
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.io

from folders import contents, read
from jaxrl import InputError
from jaxrl.envs.bloch import GAMMA, magnetization
from jaxrl.envs.pulse import load_problem
from jaxrl.experiments import configs, rf
from jaxrl.experiments.cli import main
from jaxrl.experiments.rf import files, lbfgs, policy, slices, waveform

# Tip the spins at 0 Hz by 60°. Nothing does that with less energy than a hard pulse.
TIP = """
duration_ms = 1
samples = 4
peak_uT = 10
[limits."$tip^$"]
quantity = "mz"
band_hz = [0, 0]
at_most = 0.5
"""
AREA = np.pi / 3 / (GAMMA * 1e-3)  # µT·ms
LEAST = (AREA / 100) ** 2 * 1000
SMALL = "--runs 2 --max 30 --batch 16 --el 2 --amp 0.05 --hss 4 --v_hs (4,) --lr 0.03 --save 20"


def write_pulse(path, b1_uT):
    files.table(np.asarray(b1_uT)).to_csv(path, index=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rf")
    (folder / "tip.toml").write_text(TIP)
    write_pulse(folder / "weak.csv", [1.0] * 8)
    flags = ["--reference", str(folder / "weak.csv"), "--out", str(folder / "run")]
    assert main(["rf", "design", str(folder / "tip.toml"), *SMALL.split(), *flags]) == 0
    return folder / "run"


@pytest.mark.slow
def test_design_finds_the_least_energy_there_is(run):
    summary, pulse = read(run / "summary.json"), pd.read_csv(run / "pulse.csv")
    assert summary["limits_hold"] is True and summary["reference_limits_hold"] is False
    assert LEAST <= summary["energy"] < 1.001 * LEAST
    assert summary["energy"] == pytest.approx((pulse["amplitude_uT"] ** 2).mean() / 10)
    assert summary["reference_energy"] == pytest.approx(0.1)
    assert {"pulse.png", "profile.png", "rewards.png"} < {path.name for path in run.iterdir()}


@pytest.mark.slow
def test_the_policy_learns_and_its_files_describe_the_same_pulses(run):
    saved, metrics = scipy.io.loadmat(run / "run-1/pulse30.mat"), pd.read_csv(run / "metrics.csv")
    assert saved["rf_list"].shape == (30 * 16, 2, 2)
    assert scipy.io.loadmat(run / "run-1/pulse20.mat")["rew_list"].size == 20 * 16
    rewards = saved["rew_list"].reshape(30, 16)
    assert rewards[0].mean() < -0.4 and rewards[-1].mean() > -0.1

    b1_uT = 10 * (saved["magnitude"] + 1) / 2 * np.exp(1j * np.pi * saved["phase"])
    mz, energy = magnetization(b1_uT, 1e-3, jnp.zeros(1))[:, 0, 2], (abs(b1_uT) ** 2).mean(1) / 10
    np.testing.assert_allclose(saved["sar"][0], energy, rtol=1e-5)
    np.testing.assert_allclose(saved["mz1"][0], 1 + mz, atol=1e-5)
    np.testing.assert_allclose(saved["rew"][0], -np.maximum(mz - 0.5, 0) - 1e-5 * energy, atol=1e-5)
    assert metrics["iteration"].tolist() == [10, 20, 30] * 2
    assert (np.diff(metrics["Time"][:3], prepend=0) > 0).all()
    assert metrics["best_energy"].iloc[-1] == pytest.approx(energy[rewards[-1].argmax()], rel=1e-5)

    with np.load(run / "candidates.npz") as candidates:
        own = candidates["reward"][candidates["run"] == 1]
    np.testing.assert_array_equal(own, np.sort(rewards.ravel())[::-1][:8])


@pytest.mark.slow
def test_resuming_keeps_the_finished_runs(run, cli):
    shutil.copytree(run, "again")
    Path("again/candidates.npz").unlink()
    before = contents("again/run-0"), Path("again/run-0/pulse30.mat").stat().st_mtime_ns
    flags = run.parent / "tip.toml", SMALL, "--reference", run.parent / "weak.csv", "--out again"
    assert "--resume" in cli("rf design", *flags, code=2).err
    assert "lmbda" in cli("rf design", *flags, "--resume --lmbda 0.5", code=2).err
    cli("rf design", *flags, "--resume")
    assert before == (contents("again/run-0"), Path("again/run-0/pulse30.mat").stat().st_mtime_ns)
    for name in ("pulse.csv", "metrics.csv"):
        assert Path("again", name).read_bytes() == (run / name).read_bytes()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the pulse has a sideband")
@pytest.mark.parametrize(("method", "level"), [("constrained", 0.0), ("adam", 2.0)])
def test_refining_meets_the_limit_from_a_poor_start(run, tmp_path, method, level):
    write_pulse(start := tmp_path / "start.csv", [level] * 3)
    config = configs.RfRefine(run.parent / "tip.toml", start=start, method=method, adam_steps=300)
    result = rf.refine(config)
    assert result.summary["limits_hold"] and result.summary["energy"] < 2 * LEAST


@pytest.mark.slow
def test_a_problem_that_cannot_be_met_keeps_the_closest_pulse(run, cli):
    printed = cli(
        "rf refine", run.parent / "tip.toml", "--start", run, "--du 0.2 --tag short", code=1
    )
    assert "$tip^$ is 0.8" in printed.err and "at most 0.5" in printed.err
    assert "at_most" in printed.out and "at_least" not in printed.out
    assert read("runs/short/summary.json")["limits_hold"] is False
    amplitude = pd.read_csv("runs/short/pulse.csv")["amplitude_uT"]
    assert amplitude.between(9.99, 10).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the pulse has a sideband")
@pytest.mark.parametrize(
    ("stated", "key", "least"),
    [  # µT·ms make the turn; with empty ends, two of the four samples must make it
        ('minimize = "peak"\nzero_ends = true', "peak_uT", 2 * AREA),
        ('minimize = "duration"', "duration_ms", AREA / 10),
    ],
)
def test_other_aims_end_at_the_hard_pulse(tmp_path, stated, key, least):
    (path := tmp_path / "p.toml").write_text(stated + TIP)
    summary = rf.design(configs.RfDesign(path, start="random", starts=4)).summary
    assert summary["limits_hold"] and least <= summary[key] < least + 0.02


def test_a_lobe_that_no_limit_speaks_of_is_a_sideband(tmp_path):
    (path := tmp_path / "p.toml").write_text(TIP)
    ticks = (np.arange(64) + 0.5) / 64
    smooth = 8 * np.sin(np.pi * ticks) ** 2
    assert slices.sideband(waveform.Waveform(smooth, 1e-3), load_problem(path)) is None
    b1_uT = smooth * (1 + 0.25 * np.exp(2j * np.pi * 20 * ticks))
    found = slices.sideband(waveform.Waveform(b1_uT, 1e-3), load_problem(path))
    assert found == pytest.approx((20_000, np.degrees(GAMMA * 1e-3)), rel=0.2)


@pytest.mark.slow
@pytest.mark.learns
def test_an_inversion_beats_the_papers_under_its_judge(shared):
    result = rf.design(configs.RfDesign("inversion", start="random", starts=4))
    pulse = result.tables["pulse"].to_numpy().T
    judge = runpy.run_path(str(shared / "tools" / "score_pulse.py"))
    score = judge["score"]("inversion", pulse[0] * np.exp(1j * pulse[1]))
    assert score["limits_hold"] and score["energy"] < 17.0
    assert result.summary["energy"] == pytest.approx(score["energy"])


def test_lbfgs_finds_the_end_of_rosenbrocks_valley():
    def valley(x):
        return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2

    np.testing.assert_allclose(lbfgs.minimize(valley, jnp.array([-1.2, 1]), 150), 1, atol=1e-3)


def test_the_papers_preset_builds_the_papers_agent():
    agent = policy.make(
        load_problem("excitation"), configs.RfGenerate("excitation", preset="paper")
    )
    assert (agent.num_envs, agent.num_steps, agent.learning_rate, agent.lam) == (
        256,
        32,
        1e-5,
        0.95,
    )
    assert agent.crosses_kl and agent.optimizer is optax.adam
    assert agent.network.deviations == pytest.approx((0.03 * GAMMA * 0.2, 0.01 * np.pi))
    obs, first = jnp.ones((1, 1, 2)), jnp.ones((1, 1), bool)
    shapes = jax.eval_shape(agent.network.init, jax.random.key(0), jnp.zeros((1, 256)), obs, first)
    layers = [layer["kernel"].shape for layer in shapes["params"]["MLP_0"].values()]
    assert layers == [(256, 256), (256, 128), (128, 64), (64, 32)]


def test_the_originals_flags_name_the_problem_and_split_the_batch():
    config = configs.RfGenerate(env="Exc-v51", batch=8, el=4, mb=8)
    assert config.problem == "excitation"
    assert policy.make(load_problem(config.problem), config).minibatches == 4


def test_a_config_from_python_is_read_as_its_flags_would_be():
    assert configs.RfDesign("excitation", v_hs="256,128").chosen()["v_hs"] == (256, 128)
    assert configs.RfDesign("excitation", starts=64).chosen()["per_run"] == 32
    with pytest.raises(InputError, match="nearest is 'paper'"):
        configs.RfDesign("excitation", preset="Paper")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("design excitaton", "nearest is 'excitation'"),
        ("design excitation --reference gap.csv", "gap.csv, row 3: phase_rad is empty"),
        ("design excitation --v_hs 8,x", "--v-hs takes widths"),
        ("design excitation --batch 0", "--batch must be from 1"),
        ("design excitation --gpu 99", "--gpu 99"),
        ("design excitation --tag ../up", "--tag takes a plain name"),
        ("refine excitation --start .", "holds neither"),
        ("refine excitation --start pickled.npz", "pickled.npz: cannot read"),
        ("refine excitation --start text.mat", "text.mat: not numbers"),
        ("design", "give a PROBLEM"),
        ("design excitation --env Exc-v51", "say the same thing"),
        ("design excitation --mb 100", "--mb must be whole episodes"),
        ("refine excitation --start loud.mat", "sample 2 of result"),
        ("export loud.csv --duration-ms 1 --format mat", "up to 20 µT"),
        ("simulate loud.csv --duration-ms 0 --offsets-hz 0 1 2", "--duration-ms must be"),
        ("simulate loud.csv --duration-ms 1 --offsets-hz 0 1 1e9", "COUNT must be"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(cli, command, message):
    Path("gap.csv").write_text("amplitude_uT,phase_rad\n1,0\n1,\n")
    Path("text.mat").write_text("amplitude_uT,phase_rad\n1,0\n" * 20)
    write_pulse("loud.csv", [30.0])
    scipy.io.savemat("loud.mat", {"result": [[0, 15, 0], [0, 0, 0]]})
    np.savez("pickled.npz", b1_uT=np.array([{}]))
    assert message in cli("rf", command, code=2).err
    assert not Path("runs").exists()
