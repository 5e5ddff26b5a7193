"""Pulses whose gradient varies: their simulation, design and files."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from folders import read
from jaxrl import InputError
from jaxrl.envs import bloch
from jaxrl.envs.pulse import load_problem
from jaxrl.experiments.rf import files
from jaxrl.experiments.rf.config import Reading

TICKS = (np.arange(80) + 0.5) / 40 - 1
SCALE = 0.4 + 1.8 * TICKS**2
B1_UT = 6 * np.sinc(2 * (0.4 * TICKS + 0.6 * TICKS**3)) * SCALE  # a sinc, after VERSE
PROBLEM = """duration_ms = 2
samples = 32
peak_uT = 12
minimize = "{aim}"
[limits.slice]
quantity = "mxy"
band_hz = [-300, 300]
at_least = 0.4
[limits.rest]
quantity = "mxy"
band_hz = [1200, 3000]
both_sides = true
at_most = 0.02
"""
GRADIENT = "[gradient]\nnominal_mT_m = 6\nmax_mT_m = 20\nslew_T_m_s = 100\noff_resonance_hz = 20\n"


@pytest.fixture
def judge(shared):
    return runpy.run_path(str(shared / "tools/judge_pulse.py"))


def write_pulse(name="gradient_mT_m", mT_m=10 * SCALE):
    files.table(B1_UT + 0j).assign(**{name: mT_m}).to_csv("p.csv", index=False)


def test_a_gradient_that_is_stronger_throughout_scales_the_offsets():
    offsets, felt = np.linspace(-3000, 3000, 41), bloch.Gradient(2.0, 50.0)
    for relaxing in ({}, {"t1_s": 0.1, "t2_s": 0.01}):
        found = bloch.magnetization(B1_UT, 2e-3, offsets, gradient=felt, **relaxing)
        expected = bloch.magnetization(B1_UT, 2e-3, 2 * offsets + 50, **relaxing)
        np.testing.assert_allclose(found, expected, atol=2e-5)
    with pytest.raises(InputError, match=r"must be \[..., 80\]"):
        bloch.magnetization(B1_UT, 2e-3, offsets, gradient=bloch.Gradient(SCALE[1:]))


def test_the_fast_path_and_its_slopes_equal_the_scans():
    offsets, generator = np.linspace(-9000, 9000, 700), np.random.default_rng(0)
    weights, scale = generator.normal(size=(700, 3)), SCALE * generator.uniform(0, 1.3, 80)

    def total(b1_uT, scale, ceiling):
        m = bloch.magnetization(b1_uT, 2e-3, offsets, gradient=bloch.Gradient(scale, 40, ceiling))
        return (m * weights).sum(), m

    both = jax.jit(jax.grad(total, (0, 1), has_aux=True), static_argnums=2)
    fast, plain = (both(B1_UT, scale, x) for x in ((scale.max(), scale.mean()), None))
    for own, other in zip(jax.tree.leaves(fast), jax.tree.leaves(plain), strict=True):
        np.testing.assert_allclose(own, other, atol=1e-4 * jnp.abs(other).max())
    assert "scan" not in str(jax.make_jaxpr(lambda x: total(B1_UT, x, (3.0, 1.0)))(scale))


def test_simulate_gives_the_judges_profile_on_and_off_resonance(cli, judge):
    write_pulse("Gradient (mT/m)")
    flags = "--duration-ms 2 --nominal-mt-m 8 --off-resonance-hz 90 --offsets-hz -2000 2000 9"
    cli("rf simulate p.csv", flags, "--out s")
    profiles = pd.read_csv("s/profile.csv").groupby("off_resonance_hz")
    assert list(profiles.groups) == [-90, 0, 90]
    for shift_hz, own in profiles:
        a, b = judge["spinor"](B1_UT, 2e-3, own["offset_hz"].to_numpy(), SCALE * 10 / 8, shift_hz)
        np.testing.assert_allclose(own["mx"] + 1j * own["my"], 2 * a.conj() * b, atol=1e-6)
    assert read("s/summary.json")["isodelay_ms"] == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("flags", ["", "--slice-mm 4", "--gradient-raster-us 6.4"])
def test_an_exported_sequence_excites_the_slice_in_phase(cli, judge, flags):
    pypulseq = pytest.importorskip("pypulseq")
    write_pulse()
    cli("rf export p.csv --duration-ms 2 --use excitation --dead-time-us 100 --out e", flags)
    summary, raster_s = read("e/summary.json"), 6.4e-6 if "6.4" in flags else 1e-5
    rasters = {"grad_raster_time": raster_s, "block_duration_raster": raster_s}
    (sequence := pypulseq.Sequence(pypulseq.Opts(rf_dead_time=1e-4, **rasters))).read("e/pulse.seq")
    assert sequence.check_timing()[0]
    times_s, hz_m = sequence.waveforms()[2]
    assert 100 < np.abs(np.diff(hz_m) / np.diff(times_s)).max() / 42.5775e6 <= 120.001

    rf, ticks_s = sequence.get_block(1).rf, np.arange(5e-7, times_s[-1], 1e-6)
    played = np.interp(ticks_s, rf.delay + rf.t, rf.signal, 0, 0) / 42.5775
    nominal = summary["gradient_mT_per_m"] * 42577.5
    offsets = np.linspace(-1, 1, 41) * summary["width_hz"]
    scales = np.interp(ticks_s, times_s, hz_m) / nominal
    a, b = judge["spinor"](played, 1e-6 * len(played), offsets, scales)
    _, designed = judge["spinor"](B1_UT, 2e-3, offsets, SCALE / SCALE.mean())
    np.testing.assert_allclose(abs(b), abs(designed), atol=1e-3)
    inside = (a.conj() * b)[10:31]
    assert abs(inside.sum()) > 0.999 * abs(inside).sum()
    if "slice" in flags:
        assert summary["width_hz"] / nominal == pytest.approx(4e-3)

    cli("rf simulate e/pulse.seq --nominal-mt-m", summary["gradient_mT_per_m"], "--out s")
    assert read("s/summary.json")["width_hz"] == pytest.approx(summary["width_hz"], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("aim", "figure"), [("energy", "energy"), ("peak", "peak_uT"), ("duration", "duration_ms")]
)
def test_a_designed_gradient_serves_each_aim_within_the_limits(cli, judge, aim, figure):
    Path("fixed.toml").write_text(PROBLEM.format(aim=aim))
    Path("free.toml").write_text(text := PROBLEM.format(aim=aim) + GRADIENT)
    cli("rf design fixed.toml --start random --starts 4 --out fixed")
    cli("rf refine free.toml --start fixed --out free")
    fixed, free = (read(f"{x}/summary.json") for x in ("fixed", "free"))
    assert free[figure] < 0.9 * fixed[figure]
    Path("own.toml").write_text(text.replace("ms = 2", f"ms = {free['duration_ms']}"))
    assert judge["judge"]("own.toml", "free/pulse.csv")["broken"] == []

    cli("rf export free --format csv --out table")
    assert (
        files.read_pulse("table", Reading()).gradient.hardware == load_problem("free.toml").gradient
    )
    assert "needs a problem with a table" in cli("rf refine fixed.toml --start free", code=2).err


@pytest.mark.parametrize(
    ("command", "column", "message"),
    [
        ("export p.csv --format pta", {}, "cannot hold this pulse's gradient"),
        ("export p.csv --format mat", {}, "cannot hold this pulse's gradient"),
        ("export p.csv --max-slew 20", {}, "past --max-slew"),
        ("simulate p.csv", {"name": "Gz (G/cm)"}, "would be ignored"),
        ("simulate p.csv", {"name": "slice_gradient_mT_m"}, "would be ignored"),
        ("simulate p.csv", {"mT_m": TICKS}, "never be negative"),
        ("simulate p.csv --off-resonance-hz 9", {"name": "note"}, "need a gradient that varies"),
    ],
)
def test_a_gradient_is_never_dropped_in_silence(cli, command, column, message):
    pytest.importorskip("pypulseq")
    write_pulse(**column)
    assert message in cli("rf", command, "--duration-ms 2 --out x", code=2).err
    assert not Path("x").exists()
