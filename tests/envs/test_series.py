import numpy as np
import pandas as pd
import pytest

from jaxrl import InputError
from jaxrl.envs.files import text as texts
from jaxrl.envs.series import Series, format_days, parse_days, read_series, synthetic_series

HEADER = "wind_kwh,outdoor_c,buy_cents_kwh,sell_cents_kwh"
VALUES = np.random.default_rng(0).uniform([0, -9, -1, -1], [300, 9, 9, 9], (48, 4)).round(2)
ROWS = [",".join(map(str, row)) for row in VALUES]
CLEAN = "\n".join([HEADER, *ROWS, ""])

FORMS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(",", "\t"),
    "finnish": lambda text: text.replace(",", ";").replace(".", ",").replace("-", "−"),
    "capitals": lambda text: text.upper(),
    "units": lambda text: text.replace("wind_kwh", " Wind (kWh) "),
    "title": lambda text: "Wind, weather and prices\n\n" + text,
    "empty lines": lambda text: text.replace("\n", "\n\n"),
    "empty rows": lambda text: text.replace(ROWS[24], ",,,\n" + ROWS[24]) + ",,,\n,,,\n",
    "other columns": lambda text: "\n".join(
        ",".join(['"a, b"', *line.split(",")[::-1]]) for line in text.splitlines()
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "series.csv").write_bytes(text.encode())
        return read_series(tmp_path / "series.csv").values.reshape(-1, 4)

    return read


def with_rows(changes):
    return "\n".join([HEADER, *(changes.get(i, row) for i, row in enumerate(ROWS))])


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    np.testing.assert_array_equal(read(FORMS[form](CLEAN)), VALUES.astype(np.float32))


@pytest.mark.parametrize("seed", range(10))
def test_so_does_any_mixture_of_those_forms(read, seed):
    rng, text = np.random.default_rng(seed), CLEAN
    order = ["empty rows", "other columns", "units", "capitals", "title", "empty lines"]
    for form in [*order, ["tabs", "finnish"][seed % 2], "windows"]:
        if rng.random() < 0.6 and not (form == "other columns" and ",,," in text):
            text = FORMS[form](text)
    np.testing.assert_array_equal(read(text), VALUES.astype(np.float32))


def test_a_short_gap_is_interpolated_with_a_warning(read):
    gap = {4: "0,1,1,1", 5: ",1,1,1", 6: ",1,1,1", 7: ",1,1,1", 8: "40,1,1,1"}
    with pytest.warns(UserWarning, match="row 7, 8, 9"):
        assert read(with_rows(gap))[4:9, 0].tolist() == [0, 10, 20, 30, 40]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_rows(dict.fromkeys(range(5, 9), "1,,1,1")), "row 7: outdoor_c is empty for more"),
        (with_rows({3: "1,2,high,4"}), "row 5: buy_cents_kwh is 'high'"),
        (with_rows({3: "1,2,3,inf"}), "row 5: sell_cents_kwh is 'inf'"),
        (with_rows({3: "-1,2,3,4"}), "row 5: wind_kwh is negative"),
        (with_rows({3: "1,5,2,3,4"}), "row 5: it has 5 cells"),
        (with_rows({3: '"1,200",2,3,4'}), "row 5: .* may mark thousands"),
        (with_rows({47: ""}), "day 1 is partial"),
        (CLEAN.replace("wind_kwh", "wind_mwh"), "wind_kwh is missing; .* 'wind_mwh'"),
        (CLEAN.replace("outdoor_c", "outdoor_c,outdoor_c"), "more than once"),
        (HEADER, "0 rows"),
        ("", "no header"),
    ],
    ids=lambda x: x[:30],
)
def test_a_broken_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=f"series.csv.*{message}"):
        read(text)


def test_a_file_past_the_limit_is_refused(read):
    with pytest.raises(InputError, match="larger than the limit"):
        read(" " * (texts.MAX_BYTES + 1))


def test_scores_are_by_day_and_zero_on_a_flat_one():
    hours = np.full((48, 4), 0.1)
    hours[24:, 0] = [1, 3] * 12
    scores = Series.of(hours).scores
    assert scores[1, :, 0].tolist() == [-1, 1] * 12
    assert not scores[0].any()


def test_the_synthetic_year_has_wind_seasons_and_a_spread():
    wind, outdoor, buy, sell = np.moveaxis(synthetic_series().values, -1, 0)
    assert wind.shape == (365, 24)
    assert (wind.min(), wind.max()) == (0, 322)
    assert outdoor[:60].mean() + 15 < outdoor[180:240].mean()
    assert (buy >= sell).all()
    assert sell.mean() == pytest.approx(4.2, abs=0.2)


@pytest.mark.parametrize("seed", range(5))
def test_days_survive_being_written_and_read(seed):
    days = np.flatnonzero(np.random.default_rng(seed).random(40) < 0.6).tolist()
    assert parse_days(format_days(days), 40) == days


def test_ranges_of_days_include_both_ends():
    assert parse_days(" 7, 1 - 3,2", 8) == [1, 2, 3, 7]
    assert parse_days("5-25/10", 30) == [5, 15, 25]
    assert parse_days("0,w1-4/3", 30) == [0, *range(7, 14), 28, 29]


@pytest.mark.parametrize(
    ("text", "message"), [("5-2", "backwards"), ("-1", "not a day"), ("8", "0-7")]
)
def test_bad_days_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_days(text, 8)


def test_a_sites_sun_and_load_are_read_in_any_spelling_and_summed_to_hours(tmp_path):
    def read(**site):
        times = pd.date_range("2025-03-01", periods=48, freq="30min")
        given = {"wind_kwh": 1, "outdoor_c": 2, "buy_cents_kwh": 4, "sell_cents_kwh": 3}
        pd.DataFrame(site | given, times).to_csv(tmp_path / "site.csv", sep=";")
        return read_series(tmp_path / "site.csv")

    with pytest.warns(UserWarning, match="joined to hours"):
        series = read(**{"Load (kWh)": 5, "SOLAR kWh": np.arange(48)})
        assert series.solar_kwh[0].tolist() == list(range(1, 96, 4))
        columns, rows = series.table()
        assert columns[4:] == ("solar_kwh", "load_kwh") and rows[1].tolist() == [2, 2, 4, 3, 5, 10]
        assert read(unused_pv_kw=1, load_kwh=5).solar_kwh is None
    for name, meant in (("pv_kw", "solar"), ("solar", "solar"), ("demand", "load")):
        with pytest.raises(InputError, match=f"{name} would be ignored.* as {meant}_kwh"):
            read(**{name: 1})
    with pytest.raises(InputError, match="row 2: load_kwh is negative"):
        read(load_kwh=-1)
