"""`jaxrl rf simulate` and `export`: a pulse's figures, and the files that hold one."""

import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.io

from folders import read, read_pulse
from jaxrl import InputError
from jaxrl.envs.bloch import GAMMA, magnetization
from jaxrl.experiments.rf import files, slices
from jaxrl.experiments.rf.config import Reading
from jaxrl.experiments.rf.waveform import Waveform

TICKS = np.linspace(-1, 1, 64)
CHIRP = 8 * np.sinc(2 * TICKS) * np.exp(3j * TICKS + 4j * TICKS**2)


def write_pulse(path, b1_uT):
    files.table(np.asarray(b1_uT)).to_csv(path, index=False)


@pytest.fixture
def pypulseq():
    return pytest.importorskip("pypulseq", reason="the extra `pulseq` is not installed")


def test_a_weak_gaussians_slice_is_its_fourier_transform():
    times_s, deviation_s = (np.arange(64) + 0.5) / 64 * 4e-3, 3e-4
    b1_uT = 0.01 * np.exp(-0.5 * ((times_s - 2.5e-3) / deviation_s) ** 2)
    found = slices.describe(Waveform(b1_uT * np.exp(2j * np.pi * 200 * times_s), 4e-3))
    flip = np.degrees(GAMMA * 0.01 * deviation_s * np.sqrt(2 * np.pi))
    width = np.sqrt(2 * np.log(2)) / (np.pi * deviation_s)
    figures = found.flip_deg, found.centre_hz, found.width_hz, found.isodelay_s
    assert figures == pytest.approx((flip, 200, width, 1.5e-3), rel=0.005)


def test_simulate_writes_a_row_for_each_scale_and_offset(cli):
    write_pulse("hard.csv", [np.pi / 2 / (GAMMA * 1e-3)] * 4)
    cli("rf simulate hard.csv --duration-ms 1 --offsets-hz -500 500 3 --b1-scale 1 2 --out s")
    profile = pd.read_csv("s/profile.csv")
    assert list(profile) == ["offset_hz", "b1_scale", "mx", "my", "mz"]
    centre = profile[profile["offset_hz"] == 0].to_numpy()
    np.testing.assert_allclose(centre, [[0, 1, 0, 1, 0], [0, 2, 0, 0, -1]], atol=1e-7)


@pytest.mark.parametrize("duration_ms", [2.56, 1.0])  # samples of 40 µs, and of 15.625
def test_pulseq_reads_back_a_pulse_with_the_same_profile(cli, pypulseq, duration_ms):
    write_pulse("p.csv", CHIRP)
    cli(f"rf export p.csv --duration-ms {duration_ms} --format seq --out e")
    (sequence := pypulseq.Sequence()).read("e/pulse.seq")
    assert sequence.check_timing()[0]
    block, offsets = sequence.get_block(1).rf, jnp.linspace(-3000, 3000, 61)
    np.testing.assert_allclose(
        magnetization(block.signal / 42.5775, block.shape_dur, offsets),
        magnetization(CHIRP, duration_ms / 1000, offsets),
        atol=1e-4,
    )


def test_a_mat_file_holds_the_originals_units_and_reads_back(cli):
    write_pulse("p.csv", [0, 10j, -20])
    cli("rf export p.csv --duration-ms 1 --format mat --out m")
    np.testing.assert_allclose(scipy.io.loadmat("m/pulse.mat")["result"], [[-1, 0, 1], [0, 0.5, 1]])
    cli("rf export m/pulse.mat --duration-ms 1 --format csv --out c")
    np.testing.assert_allclose(read_pulse("c/pulse.csv"), [0, 10j, -20], atol=1e-6)


def test_the_originals_mat_file_is_its_csv(shared):
    mat, csv = (read_pulse(shared / "data/rf" / n) for n in ("SLR_exc.mat", "excitation.slr.csv"))
    np.testing.assert_allclose(mat, csv, atol=1e-4)


def test_a_pulse_from_a_spreadsheet_reads_as_the_clean_one(tmp_path):
    text = "My pulse;\r\nPhase (rad);Amplitude (µT)\r\n0;1,5\r\n;\r\n0,5;2\r\n"
    (path := tmp_path / "p.csv").write_text(text, "utf-8-sig", newline="")
    with pytest.warns(match="row 4: empty"):
        np.testing.assert_allclose(read_pulse(path), [1.5, 2 * np.exp(0.5j)])


@pytest.mark.slow
def test_two_exported_pulses_make_a_spin_echo_of_their_slice(cli, pypulseq, shared):
    spinor = runpy.run_path(str(shared / "tools/judge_pulse.py"))["spinor"]
    scanner = pypulseq.Opts(rf_dead_time=100e-6, rf_ringdown_time=30e-6)
    echo, places_m = pypulseq.Sequence(scanner), np.linspace(-5e-3, 5e-3, 201)
    # An excitation whose isodelay is far from its middle.
    write_pulse("90.csv", np.r_[np.zeros(56), read_pulse(shared / "data/rf/slr/linear-phase.csv")])
    for name, pulse, flags in [
        ("a", Path("90.csv"), "--duration-ms 2.56 --use excitation --slice-mm 5"),
        ("b", shared / "data/rf/slr/refocusing.csv", "--duration-ms 5 --slice-mm 8"),
    ]:
        cli("rf export", pulse, flags, "--dead-time-us 100 --ringdown-us 30 --out", name)
        (part := pypulseq.Sequence(scanner)).read(f"{name}/pulse.seq")
        assert part.check_timing()[0]
        for number in part.block_events:
            echo.add_block(part.get_block(number))
    assert echo.check_timing()[0]
    assert echo.get_block(1).rf.center == pytest.approx(1.56e-3, abs=1e-5)

    signal = None
    for block in map(echo.get_block, echo.block_events):
        gradient, area = block.gz, block.gz.area
        if pulse := block.rf:
            before = gradient.amplitude * (pulse.delay - gradient.delay - gradient.rise_time / 2)
            area -= before + gradient.amplitude * pulse.shape_dur
            a, b = spinor(pulse.signal / 42.5775, pulse.shape_dur, gradient.amplitude * places_m)
            if signal is None:
                signal = 2 * a.conj() * b
            else:  # what crushers leave
                signal = -(b**2) * (signal * np.exp(-2j * np.pi * before * places_m)).conj()
        signal = signal * np.exp(-2j * np.pi * area * places_m)
    inside = abs(signal) > abs(signal).max() / 2
    assert inside.sum() * 5e-5 == pytest.approx(5e-3, rel=0.02)
    (a,), (b,) = spinor(read_pulse("90.csv"), 2.56e-3, np.zeros(1))
    _, (turned,) = spinor(read_pulse(shared / "data/rf/slr/refocusing.csv"), 5e-3, np.zeros(1))
    assert abs(signal[100]) == pytest.approx(abs(2 * a * b * turned**2), rel=1e-3)
    assert abs(signal[inside].sum()) > 0.999 * abs(signal[inside]).sum()  # it is in phase


@pytest.mark.parametrize("kind", ["seq", "mat", "pta", "bruker"])
def test_an_exported_file_supplies_its_pulse_and_its_duration(cli, pypulseq, kind):
    write_pulse("p.csv", CHIRP)
    cli(f"rf export p.csv --duration-ms 2.56 --use inversion --format {kind} --out e")
    pulse = files.read_pulse(path := Path("e", read("e/summary.json")["file"]), Reading())
    np.testing.assert_allclose(pulse.b1_uT, CHIRP, atol=1e-4)
    assert pulse.duration_s == pytest.approx(2.56e-3)
    assert files.read_pulse("e", Reading()).use == "inversion"
    assert "lasts 2.56 ms" in cli("rf simulate", path, "--duration-ms 2", code=2).err


def test_a_siemens_header_follows_from_the_shape(cli):
    write_pulse("p.csv", [0.02, 0.04, -0.04, 0.08] + [0.08] * 60)
    cli("rf export p.csv --duration-ms 1 --format pta --out e")
    header = dict(line.split(":\t") for line in Path("e/pulse.pta").read_text().split("\n")[:8])
    sums = [float(header[name]) for name in ("AMPINT", "POWERINT", "ABSINT")]
    assert sums == pytest.approx([61.25, 61.5625, 62.25])
    # Nearly a hard pulse, which is 1.207 / duration wide.
    assert float(header["REFGRAD"]) == pytest.approx(1.207 / 5.12e-3 / 425.775, rel=0.06)


def test_others_files_read_as_the_same_pulse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b1_uT, flip = np.array([1, 4j, -2, 4]), np.degrees(GAMMA * 1e-3 * 5 / 4)
    np.save("p.npy", b1_uT[:, None] / 100)
    scipy.io.savemat("p.mat", {"shape": b1_uT * GAMMA * 2.5e-4, "time": np.arange(4.0)})
    Path("p.csv").write_text("Im (µT);Re (µT)\n0;1\n4;0\n0;-2\n0;4\n")
    Path("p.pta").write_text("PULSENAME: a\n\n.25 0 ; (0)\n1 1.570796\n0.5\t3.141593\n1 0\n")
    Path("Sinc.4").write_text(
        f"##TITLE= a\n##$SHAPE_TOTROT= {flip}\n##NPOINTS= 4\n##XYPOINTS= (XY..XY)\n"
        "2.5e01, 0\n100, 90\n50, 180\n100, 0\n##END=\n"
    )
    flags = {"p.npy": {"unit": "G"}, "p.mat": {"unit": "rad"}, "p.pta": {"peak_ut": 4}}
    for name in (*flags, "p.csv", "Sinc.4"):
        np.testing.assert_allclose(read_pulse(name, **flags.get(name, {})), b1_uT, atol=1e-5)
    with pytest.raises(InputError, match="states no unit"):
        read_pulse("p.npy")
    np.save("p.npy", b1_uT)
    with pytest.warns(match="states no unit"):
        np.testing.assert_allclose(read_pulse("p.npy"), b1_uT)


def test_a_shape_whose_phase_varies_is_scaled_by_the_integral_that_its_file_states(tmp_path):
    (bruker := tmp_path / "p.exc").write_text(
        "##$SHAPE_TOTROT= 90\n##$SHAPE_INTEGFAC= 0.05\n##NPOINTS= 2\n##XYPOINTS= (XY..XY)\n"
        "100, 0\n50, 120\n##END=\n"
    )
    (siemens := tmp_path / "p.pta").write_text("AMPINT: 0.1\n\n1 0\n0.5 2.094395\n")
    peak_hz = 0.25 / (0.05 * 1e-3)  # a quarter of a turn, in a twentieth of a millisecond
    for b1_uT in (read_pulse(bruker), read_pulse(siemens, area_deg=90)):
        np.testing.assert_allclose(42.5775 * abs(b1_uT), [peak_hz, peak_hz / 2], rtol=1e-6)


def test_a_runs_own_pulse_opens_however_weak_it_is(cli):
    write_pulse("p.csv", np.full(64, 0.01))
    cli("rf export p.csv --duration-ms 1 --unit uT --format csv --out e")
    np.testing.assert_allclose(files.read_pulse("e", Reading()).b1_uT, 0.01)
    np.testing.assert_allclose(files.read_starts("e", Reading(), 1e-3)[0].b1_uT, 0.01)


def sequence_file(path, times, extension=""):
    """Writes a file of Pulseq 1.5.1 with one RF pulse of 500 Hz, at those times in µs."""
    shapes = [[1] * len(times), [0] * len(times), times]
    path.write_text(
        "[VERSION]\nmajor 1\nminor 5\nrevision 1\n\n[DEFINITIONS]\nAdcRasterTime 1e-07\n"
        "BlockDurationRaster 1e-05\nGradientRasterTime 1e-05\nRadiofrequencyRasterTime 1e-06\n\n"
        f"[BLOCKS]\n1 100 1 0 0 0 0 {int(bool(extension))}\n\n[RF]\n1 500 1 2 3 500 0 0 0 0 0 e\n\n"
        + (extension and f"[EXTENSIONS]\n1 1 1 0\n\nextension {extension}\n\n")
        + "[SHAPES]\n\n"
        + "".join(
            f"shape_id {n}\nnum_samples {len(x)}\n" + "".join(f"{v}\n" for v in x) + "\n"
            for n, x in enumerate(shapes, 1)
        )
    )
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "extension", ["ROTATIONS 1\n1 0.92388 0 0 0.382683", "LABELSET 1\n1 1 NEW"]
)
def test_a_sequences_extensions_do_not_bear_on_its_pulse(tmp_path, pypulseq, extension):
    pulse = files.read_pulse(sequence_file(tmp_path / "p.seq", [0, 1000], extension), Reading())
    np.testing.assert_allclose(pulse.b1_uT, [500 / 42.5775])
    assert pulse.duration_s == pytest.approx(1e-3)


def test_a_sequence_that_an_editor_trimmed_is_read_and_a_cut_one_refused(tmp_path, pypulseq):
    path = sequence_file(tmp_path / "p.seq", [0, 1000])
    path.write_text(path.read_text().rstrip())
    np.testing.assert_allclose(read_pulse(path), [500 / 42.5775])
    path.write_text(path.read_text().rpartition("num_samples")[0])
    with pytest.raises(InputError, match="cut short"):
        read_pulse(path)


def test_a_pulse_for_several_transmit_channels_is_refused(tmp_path, pypulseq):
    with pytest.raises(InputError, match="8 transmit channels"):
        read_pulse(sequence_file(tmp_path / "p.seq", [0, 1000] * 8))
    with pytest.raises(InputError, match="several transmit channels"):
        read_pulse(sequence_file(tmp_path / "p.seq", [0, 1000], "RF_SHIMS 1\n1 2 1 0 1 1.57"))


@pytest.mark.parametrize("raster_us", [0.2, 1, 6.4])
def test_every_time_in_a_sequence_lies_on_its_raster(cli, pypulseq, raster_us):
    write_pulse("p.csv", 2 * np.sinc(2 * TICKS))
    rasters = f"--raster-us {raster_us} --gradient-raster-us 6.4 --dead-time-us 100"
    cli("rf export p.csv --duration-ms 2.56 --use excitation --slice-mm 5 --out e", rasters)
    (sequence := pypulseq.Sequence()).read("e/pulse.seq")
    first, second = map(sequence.get_block, (1, 2))
    lobes = first.gz, second.gz
    times_s = [[x.delay, x.rise_time, x.flat_time, x.fall_time] for x in lobes]
    steps = np.append(np.divide(times_s, 6.4e-6), 1e6 * first.rf.delay / raster_us)
    np.testing.assert_allclose(steps, steps.round(), atol=1e-6)
    after_s = first.gz.flat_time - first.rf.center + first.gz.fall_time / 2
    assert second.gz.area == pytest.approx(-first.gz.amplitude * after_s, rel=1e-4)


def test_a_sequence_with_two_pulses_asks_which(cli, pypulseq):
    sequence = pypulseq.Sequence()
    for flip in (np.pi / 2, np.pi):
        sequence.add_block(pypulseq.make_block_pulse(flip, duration=1e-3))
    sequence.write("two.seq")
    assert "--block: 1" in cli("rf simulate two.seq", code=2).err
    np.testing.assert_allclose(read_pulse("two.seq", block=2), [500 / 42.5775])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate p.csv", "does not store its duration"),
        ("simulate p.pta --duration-ms 1", "only a shape"),
        ("simulate cut.exc --duration-ms 1", "found 1 of 2"),
        ("simulate square.npy --duration-ms 1", "one vector"),
        ("simulate pickled.npy --duration-ms 1", "not an array of numbers"),
        ("simulate p.csv --duration-ms 1 --unit G --peak-ut 3", "give one"),
        ("export long.csv --duration-ms 1 --format pta", "up to 4,096 samples"),
        ("export p.csv --duration-ms 1 --slice-mm 5 --gradient-raster-us 3.333", "whole µs"),
        ("export p.csv --duration-ms 1 --slice-mm 0.01", "past --max-gradient"),
        ("export p.csv --duration-ms 1 --slice-mm 5 --format pta", "needs --format seq"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(cli, pypulseq, command, message):
    write_pulse("p.csv", np.ones(64))
    write_pulse("long.csv", np.ones(4097))
    Path("p.pta").write_text("1 0\n")
    Path("cut.exc").write_text("##NPOINTS= 2\n##XYPOINTS= (XY..XY)\n100, 0\n")
    np.save("square.npy", np.ones((2, 2)))
    np.save("pickled.npy", np.array([{}]))
    assert message in cli("rf", command, "--out e", code=2).err
    assert not Path("e").exists()
