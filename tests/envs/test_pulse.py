import runpy
import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxrl import InputError, envs, rollout
from jaxrl.envs.bloch import GAMMA
from jaxrl.envs.pulse import load_problem
from jaxrl.envs.pulse.limit import Span, _gauss
from jaxrl.envs.pulse.problem import measure_shortened
from toys import KEY

EXAMPLE = Path(__file__).parents[2] / "docs" / "fat-saturation.toml"


@pytest.fixture
def judge(shared):
    return runpy.run_path(str(shared / "tools" / "score_pulse.py"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["excitation", "inversion", "b1-volume", "b1-selective"])
def test_the_built_in_limits_are_the_judges(name, judge, shared, optimized):
    problem = load_problem(name)
    b1_uT = judge["read_pulse"](shared / f"data/rf/{name}.deeprf.csv")
    theirs = judge["LIMITS"][name](b1_uT, problem.duration_s).values()
    ours = [limit.excess(x) for limit, x in zip(problem.limits, problem.check(b1_uT), strict=True)]
    np.testing.assert_allclose(ours, [value - most for value, most in theirs], atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["refocusing", "multiband"])
def test_phases_and_echoes_are_the_judges_on_both_paths(name, shared, optimized):
    judge = runpy.run_path(str(shared / "tools" / "judge_pulse.py"))
    stated = tomllib.loads((shared / f"data/rf/slr/{name}.toml").read_text())["limits"]
    problem, table = load_problem(name), pd.read_csv(shared / f"data/rf/slr/{name}.csv")
    bend = 0.5 * np.linspace(-1, 1.5, problem.samples) ** 3
    b1_uT = (table["amplitude_uT"] * np.exp(1j * (table["phase_rad"] + bend))).to_numpy()
    fast = jax.jit(problem.figures)(b1_uT)
    for limit, *ours in zip(problem.limits, problem.check(b1_uT), fast, strict=True):
        values = judge["measure"](b1_uT, problem.duration_s, stated[limit.name.split(".")[0]])
        worst = limit.sign * (limit.sign * values).max()
        assert ours == pytest.approx([worst] * 2, abs=0.01 if limit.phase else 1e-3)


def test_a_shortened_pulse_measures_as_in_a_shorter_problem(tmp_path):
    (path := tmp_path / "p.toml").write_text(
        "duration_ms = 1\nsamples = 8\npeak_uT = 9\n[limits.a]\nquantity = 'mxy'\n"
        "band_hz = [-1000, 2000]\nat_most = 0.1"
    )
    (values,) = jax.jit(measure_shortened, static_argnums=0)(
        load_problem(path), jnp.full(8, 0.1), 0.7
    )
    sinc = np.sinc(np.linspace(-1000, 2000, len(values)) * 0.7e-3)
    np.testing.assert_allclose(values, GAMMA * 1e-4 * abs(sinc), atol=2e-5)


@pytest.mark.parametrize(("rephase", "late_s"), [("half", 3.125e-4), ("isodelay", 0)])
def test_the_signal_is_rephased_by_half_or_at_the_isodelay(tmp_path, rephase, late_s):
    (path := tmp_path / "p.toml").write_text(
        "duration_ms = 1\npeak_uT = 9\n[limits.a]\nquantity = 'signal'\n"
        f"band_hz = [-1000, 1000]\nat_least = 0.1\nrephase = '{rephase}'"
    )
    offsets = np.linspace(-1000, 1000, 257)
    expected = (np.sinc(offsets / 8000) * np.cos(2 * np.pi * offsets * late_s)).mean()
    assert load_problem(path).check(np.eye(8)[6]) == pytest.approx(GAMMA / 8000 * expected, 1e-3)


def test_a_band_past_the_nyquist_frequency_is_warned_of():
    with pytest.warns(match="stopband.band_hz reaches 10000 Hz.* of 5000 Hz"):
        load_problem("refocusing", samples=50)


def test_a_duration_in_seconds_is_refused_and_a_short_strong_pulse_is_not(tmp_path):
    limit = '[limits.all]\nquantity = "mz"\nband_hz = [0, 100]\nat_most = 0'
    (path := tmp_path / "hard.toml").write_text(f"duration_ms = 0.02\npeak_uT = 20\n{limit}")
    with pytest.raises(InputError, match=r"as if in seconds.* 6\.1°"):
        load_problem(path)
    path.write_text(f"duration_ms = 0.02\npeak_uT = 500\n{limit}")
    assert load_problem(path).duration_s == pytest.approx(2e-5)


def test_an_episode_draws_the_papers_pulse_and_earns_its_reward(judge):
    env, params = envs.make("Pulse")
    turn = GAMMA * 20 * 1e-5
    amplitudes, phases = np.linspace(-5, 12, 32), np.linspace(0.1, 0.2, 32)
    amplitudes[20] = 1e3  # past the peak
    script = jnp.stack([amplitudes, phases], axis=-1)

    def policy(key, carry, obs, first):
        return carry + 1, script[carry], jnp.zeros(1), jnp.zeros(1)

    start = rollout.start(env, params, KEY, 1, jnp.zeros(1, int))
    batch = jax.jit(lambda start: rollout.collect(env, params, policy, KEY, start, 32)[1])(start)
    clipped = np.clip(amplitudes, 0, turn / 1e-3)
    np.testing.assert_allclose(batch.obs[:, 0], [[1, 1], *np.c_[clipped, phases][:-1]], rtol=1e-6)
    assert batch.terminated.ravel().tolist() == [False] * 31 + [True]

    amplitude, phase = (
        np.interp(np.linspace(0, 31, 128), range(32), x)
        for x in (clipped * 1e-3 / turn * 20, 10 * (phases - phases[0]))
    )
    half = amplitude * np.exp(1j * phase)
    score = judge["score"]("excitation", np.r_[half, half[::-1]])
    signal, ripple = 1 - score["signal_loss"]["value"], score["stopband_ripple"]["value"]
    expected = min(signal, 0.92724) - max(0, ripple - 0.0146) - 1e-5 * score["energy"]
    np.testing.assert_allclose(batch.reward.ravel(), [0] * 31 + [expected], atol=1e-3)


@pytest.mark.parametrize("points", [7, 151, 1000])
def test_the_thin_grid_of_a_mean_gives_the_stated_grids_mean(points):
    span, polynomial = Span(0.5, 2.0, points), np.polynomial.Polynomial(np.arange(10.0) - 4)
    places, shares = _gauss(span, 5)
    assert shares @ polynomial(places) == pytest.approx(polynomial(span.values()).mean())


def test_a_coarse_stated_grid_cannot_hide_a_ripple(tmp_path):
    (path := tmp_path / "p.toml").write_text(
        "duration_ms = 1\npeak_uT = 9\n[limits.stop]\nquantity = 'mxy'\n"
        "band_hz = [1000, 3000]\npoints = 3\nat_most = 0.001"
    )
    # A weak hard pulse's profile is a sinc, whose zeros are just these three points.
    (worst,) = load_problem(path).check(np.full(8, 0.1))
    assert worst == pytest.approx(GAMMA * 1e-4 * 0.2172, rel=0.01)


def test_coarse_stated_scales_cannot_hide_the_worst_one(tmp_path):
    (path := tmp_path / "p.toml").write_text(
        "duration_ms = 1\npeak_uT = 9\nb1_scales = {min = 0.5, max = 1.5, points = 2}\n"
        "[limits.low]\nquantity = 'mxy'\nband_hz = [0, 0]\nat_most = 0.8"
    )
    assert load_problem(path).check(np.full(8, np.pi / 2 / (GAMMA * 1e-3))) == pytest.approx([1])


def test_ripples_are_distances_from_each_bands_ideal():
    ripples = load_problem("excitation").ripples(np.array([0.5, 0.9, 0.03]))
    np.testing.assert_allclose(ripples, [0.1, 0.03])
    np.testing.assert_allclose(
        load_problem(EXAMPLE).ripples(np.array([-0.1, 0.3, 0.2])), [0.3, 0.2]
    )
    assert pd.isna(load_problem("b1-volume").ripples(np.array([-0.9]))).tolist() == [False, True]


def test_a_problem_reads_alike_in_any_case_and_with_any_line_ends(tmp_path):
    text = EXAMPLE.read_text().replace("peak_uT", "PEAK_UT").replace('"mz"', '"Mz"')
    (path := tmp_path / "p.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert load_problem(path) == load_problem(EXAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("duration_ms = 8", "", "duration_ms is missing"),
        ("duration_ms = 8", "duration = 8", "nearest key is duration_ms"),
        ("duration_ms = 8", "duration_ms = 8,5", "not TOML.*line 2"),
        ("samples = 128", "samples = 1e9", "samples must be a number from 2"),
        ("samples = 128", "samples = 12.5", "samples must be a whole"),
        ("peak_uT = 5", "peak_uT = nan", "peak_uT must be"),
        ("peak_uT = 5", "peak_uT = 5\nminimize = 'sar'", "minimize must be one of"),
        ("peak_uT = 5", "peak_uT = 5\nzero_ends = 1", "zero_ends must be true or false"),
        ('"mz"', '"phase_deg"', "at_most alone"),
        ("max = 1.05", "max = 0.5", "b1_scales.max must be"),
        ("points = 3", "points = 100000", "limits.fat.points times the scales"),
        ('"mz"', '"flip"', "limits.fat.quantity must be one of"),
        ("[-540, -340]", "[-340, -540]", r"limits.fat.band_hz must be \[lowest"),
        ("[-540, -340]", "[0, 5e6]", "limits.fat.band_hz may be"),
        ("at_least = -0.15", "at_least = 0.2", "at_least is above at_most"),
        ("at_most = 0.02", "at_most = 2", "limits.water.at_most must be"),
        ("at_most = 0.02", "", "limits.water.at_least or at_most"),
    ],
)
def test_a_bad_problem_is_refused_by_its_key(tmp_path, old, new, message):
    (path := tmp_path / "p.toml").write_text(EXAMPLE.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"p.toml: .*{message}"):
        load_problem(path)
