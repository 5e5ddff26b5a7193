"""Files as markets, weather services and spreadsheets export them."""

import io
import os
import time
import warnings

import numpy as np
import pandas as pd
import pytest

from folders import read_pulse
from jaxrl import InputError
from jaxrl.envs.files.lists import read_list
from jaxrl.envs.maze import generate_maze, read_maze
from jaxrl.envs.series import COLUMNS, read_series

pytestmark = pytest.mark.filterwarnings("error")

FUZZ_SECONDS = float(os.environ.get("JAXRL_TEST_FUZZ_SECONDS", "0"))
VALUES = np.random.default_rng(0).uniform([0, -9, 2, 1], [300, 9, 9, 9], (72, 4)).round(2)
HOURS = pd.date_range("2024-01-01", periods=72, freq="h")
QUARTERS = pd.date_range("2024-01-01", periods=288, freq="15min")


def table(values=VALUES, **times):
    return pd.concat([pd.DataFrame(times), pd.DataFrame(values, columns=COLUMNS)], axis=1)


@pytest.fixture
def file(tmp_path):
    def write(content, name="file.csv", **options):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False, **options)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def assert_reads(path, expected=VALUES):
    np.testing.assert_allclose(read_series(path).values.reshape(-1, 4), expected, atol=1e-4)


def spans(times, spelling, dash=" - "):
    return times.strftime(spelling) + dash + times.shift(1).strftime(spelling)


TIMES = {
    "date": lambda t: {"Date": t.strftime("%Y-%m-%d %H:%M")},
    "utc": lambda t: {"Time (UTC)": t.strftime("%d/%m/%Y %H:%M")},
    "mtu": lambda t: {"MTU (CET/CEST)": spans(t, "%d.%m.%Y %H:%M")},
    "delivery": lambda t: {
        "Delivery End (CET)": t.shift(1).strftime("%d.%m.%Y %H:%M:%S"),
        "Delivery Start (CET)": t.strftime("%d.%m.%Y %H:%M:%S"),
    },
    "start": lambda t: {"startTime": t.strftime("%Y-%m-%dT%H:%M:%S.000Z")},
    "ending": lambda t: {"Interval Ending": t.shift(1)},
    "compact": lambda t: {"time(UTC)": t.strftime("%Y%m%d:%H%M")},
    "minutes": lambda t: {"Minutes": (t - HOURS[0]) // pd.Timedelta(minutes=1)},
    "unnamed": lambda t: {"": t},
    "apart": lambda t: {"Päivä": t.strftime("%d.%m.%y"), "Klo": t.strftime("%H:%M")},
    "periods": lambda t: {"Datum": t.strftime("%d.%m.%Y"), "Zeit": spans(t, "%H:%M", "-")},
    "hyphen": lambda t: {"Period": t.strftime("%Y-%m-%dT%H:%M-") + t.shift(1).strftime("%H:%M")},
    "parts": lambda t: (
        {"Year": t.year, "Month": t.month, "Day": t.day, "Hour": t.hour} | {"Minute": t.minute}
    ),
    "unix": lambda t: {"ts": (t - pd.Timestamp(0)).total_seconds().astype(int)},
    "serial": lambda t: {"when": (t - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)},
    "words": lambda t: {"Start date": t.strftime("%b %d, %Y %I:%M %p")},
}


@pytest.mark.parametrize("form", TIMES)
def test_quarter_hours_are_joined_whatever_holds_their_times(form, file):
    assert_reads(file(table(**TIMES[form](HOURS))))
    finer = np.repeat(VALUES / [4, 1, 1, 1], 4, axis=0)
    finer *= np.tile([0.5, 1.5, 0.75, 1.25], 72)[:, None]
    with pytest.warns(match="rows of 15 minutes were joined"):
        assert_reads(file(table(finer, **TIMES[form](QUARTERS))))


@pytest.mark.parametrize("form", TIMES)
def test_rows_are_put_in_order(form, file):
    rows = table(**TIMES[form](HOURS))
    for order in (rows[::-1], rows.iloc[np.argsort(HOURS.hour, kind="stable")]):
        with pytest.warns(match="put in that order"):
            assert_reads(file(order))


@pytest.mark.parametrize("form", TIMES)
def test_a_start_at_noon_is_refused(form, file):
    with pytest.raises(InputError, match=r"row 2: .* midnight"):
        read_series(file(table(**TIMES[form](HOURS.shift(12)))))


@pytest.mark.parametrize("parts", [2, 4])
def test_periods_that_are_numbered_within_each_day_are_joined(parts, file):
    finer = np.repeat(VALUES / [parts, 1, 1, 1], parts, axis=0)
    with pytest.warns(match=f"rows of {60 // parts} minutes were joined"):
        assert_reads(file(table(finer, Period=np.arange(72 * parts) % (24 * parts) + 1)))
    assert_reads(file(table(VALUES[:48], row=range(48))), VALUES[:48])


MINUTES = QUARTERS.hour * 60 + QUARTERS.minute
COUNTERS = {
    "hour_of_the_day": MINUTES / 60,
    "stunde": np.arange(288) / 4,
    "minute_of_day": MINUTES,
    "minute": QUARTERS.minute,
    "hhmm": QUARTERS.strftime("%H%M"),
    "seconds": np.arange(288) * 900,
    "period": np.arange(96) + 1,
    "time": np.arange(96) + 1,
    "slot": [f"Q{n % 96 + 1}" for n in range(288)],
    "": MINUTES,
}


@pytest.mark.parametrize("name", COUNTERS)
def test_an_unknown_column_that_counts_evenly_is_asked_about(name, file):
    counts = COUNTERS[name]
    with pytest.raises(InputError, match=f"column '{name}' counts evenly"):
        read_series(file(table(np.resize(VALUES, (len(counts), 4)), **{name: counts})))


@pytest.mark.parametrize(
    "times", [{"hour": MINUTES / 60}, {"minute": MINUTES}, {"time": 60 * MINUTES}], ids=list
)
def test_a_count_from_each_midnight_is_read_once_it_has_a_known_name(times, file):
    with pytest.warns(match="rows of 15 minutes were joined"):
        assert_reads(file(table(np.repeat(VALUES / [4, 1, 1, 1], 4, axis=0), **times)))


def test_row_numbers_and_other_readings_are_not_taken_for_times(file):
    walk = np.random.default_rng(0).integers(-1, 2, 72).cumsum()
    others = {"": range(72), "humidity": 60 + walk, "peak": 1 * (HOURS.hour > 7), "site": "A1"}
    assert_reads(file(table(**others)))
    assert_reads(file(table(time=HOURS, reading=np.arange(72) * 5)))


def test_times_that_cannot_be_read_are_refused(file):
    with pytest.raises(InputError, match="row 2: the time 'Monday' cannot be read"):
        read_series(file(table(time=HOURS.day_name())))
    with pytest.raises(InputError, match=r"row 2: the time '00:00\+25:00' cannot be read"):
        read_series(file(table(time=HOURS.strftime("%H:%M+25:00"))))


def test_unix_time_gives_way_to_local_days_beside_it(file):
    unix = TIMES["unix"](HOURS.shift(-2))
    with pytest.raises(InputError, match="As Unix time it is 22:00 UTC"):
        read_series(file(table(**unix)))
    assert_reads(file(table(**unix, **TIMES["apart"](HOURS))))


def test_a_whole_year_of_local_times_has_its_summer_at_the_local_hour(file):
    times = pd.date_range("2023-01-01", periods=365 * 24, freq="h", tz="Europe/Helsinki")
    values = np.resize([0, 0, 5, 4], (len(times), 4))
    values[:, 0] = times.hour
    with pytest.warns(match="the clock changes"):
        wind = read_series(file(table(values, time=times))).values[..., 0]
    np.testing.assert_array_equal(wind, np.tile(np.arange(24), (365, 1)))


def test_days_and_hours_as_numbers(file):
    for first in (0, 1):
        rows = table(day=HOURS.day, hour=HOURS.hour + first)
        assert_reads(file(rows))
        with pytest.warns(match="put in that order"):
            assert_reads(file(rows.sort_values(["hour", "day"])))
    ending = [f"{hour + 1:02}:00" for hour in HOURS.hour]
    assert_reads(file(table(Date=HOURS.strftime("%m/%d/%Y"), HourEnding=ending)))
    assert_reads(file(table(Date=HOURS.strftime("%m/%d/%Y"))))
    assert_reads(file(table(YEAR=HOURS.year, DOY=HOURS.day_of_year, HR=HOURS.hour)))


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%y %H:%M", "%d. Okt. %Y %H:%M"])
def test_a_whole_year_keeps_its_order(spelling, file):
    times = pd.date_range("2023-01-01", periods=365 * 24, freq="h").strftime(spelling)
    values = np.resize(VALUES[:71], (len(times), 4))
    assert_reads(file(table(values, time=times)), values)


def test_a_year_may_lack_29_february(file):
    times = pd.date_range("2024-02-28", periods=96, freq="h")
    assert_reads(file(table(time=times[times.day != 29])))


@pytest.mark.parametrize(("day", "hours"), [("2024-03-30", 71), ("2024-10-26", 73)])
def test_offsets_carry_a_series_over_a_clock_change(day, hours, file):
    times = pd.date_range(day, periods=hours, freq="h", tz="Europe/Helsinki")
    wall = (times.tz_localize(None) - pd.Timestamp(day)) / pd.Timedelta(hours=1)
    values = np.stack([wall, 0 * wall, 0 * wall + 5, 0 * wall + 4], axis=1)
    with pytest.warns(match="the clock changes"):
        assert read_series(file(table(values, time=times))).values[..., 0].ravel().tolist() == [
            *range(72)
        ]
    with pytest.raises(InputError, match="give the offsets"):
        read_series(file(table(values, time=times.tz_localize(None))))


@pytest.mark.parametrize(("factor", "doubt"), [(10, "euros per MWh"), (0.01, "euros per kWh")])
def test_prices_in_other_units_are_refused_despite_a_spike_unless_they_are_meant(
    factor, doubt, file
):
    values = VALUES * [1, 1, factor, 1]
    values[5, 2] *= 300
    with pytest.raises(InputError, match=f"buy_cents_kwh looks like {doubt}"):
        read_series(file(table(values)))
    meant = table(values).rename(columns={"buy_cents_kwh": "buy_cents_kwh_checked"})
    np.testing.assert_allclose(read_series(file(meant)).values.reshape(-1, 4), values, rtol=1e-6)


def test_a_runs_own_copy_opens_whatever_its_values(file, tmp_path):
    (tmp_path / "checkpoint").mkdir()
    file("{}", "config.json")
    values = VALUES * [1, 1, 10, 10] + [0, 273, 0, 0]
    assert_reads(file(table(values), "checkpoint/series.csv"), values)


@pytest.mark.parametrize("marker", ["NA", "n/a", "N/A", "None", "NaN", "#N/A", "-999", "-9999.0"])
def test_a_marker_is_an_empty_cell(marker, file):
    rows, expected = table().astype(str), VALUES.copy()
    rows.loc[5, "outdoor_c"], expected[5, 1] = marker, VALUES[[4, 6], 1].mean()
    with pytest.warns(match="row 7"):
        assert_reads(file(rows), expected)


def test_a_row_of_units_must_give_the_right_ones(file):
    header, rows = table(time=HOURS).to_csv(index=False).split("\n", 1)
    assert_reads(file(f"{header}\nUTC,[kWh],°C,cents/kWh,-\n{rows}"))
    with pytest.raises(InputError, match="row 2: wind_kwh is 'MWh'"):
        read_series(file(f"{header}\nUTC,MWh,°C,cents/kWh,-\n{rows}"))


def with_wind(first, second, others="4"):
    rows = [f"{x};{others};{others};{others}" for x in [first, *[second] * 23]]
    return "\n".join([";".join(COLUMNS), *rows])


@pytest.mark.parametrize("cell", ["3,214.8", "3 214,8", "3.214,8", "3\u202f214,8", "3'214.8"])
def test_marks_between_thousands(cell, file):
    assert read_series(file(with_wind(cell, 870))).values[0, 0, 0] == np.float32(3214.8)


def test_a_mark_that_may_be_either_is_not_passed_in_silence(file):
    with pytest.raises(InputError, match=r"'3\.220', and no cell shows"):
        read_series(file(with_wind("3.220", 870)))
    with pytest.warns(match="'3.220', which is read as 3220;"):
        read_series(file(with_wind("3.220", 870, "4,5")))
    with pytest.raises(InputError, match="may mark thousands"):
        read_series(file(with_wind("3,220", 870)))


def test_a_maze_from_savetxt(tmp_path):
    grid = generate_maze(7, np.random.default_rng(0)).grid
    np.savetxt(tmp_path / "maze.csv", grid, "%.3e")
    np.testing.assert_array_equal(read_maze(tmp_path / "maze.csv").grid, grid)


def test_a_lists_first_line_is_not_lost(file):
    for text in ("actions: 1 2 3", "Moves = 1, 2, 3", "Level 1-1\nactions: [1, 2, 3]"):
        assert read_list(file(text), "action", 9).tolist() == [1, 2, 3]
    with pytest.raises(InputError, match="row 1: it has several cells"):
        read_list(file("moves: 1 2 3\n4 5"), "action", 9)
    with pytest.raises(InputError, match="row 1: the action is 'NOOP'"):
        read_list(file("NOOP\n1\n2"), "action", 9, ["noop"])


def workbook(rows, **options):
    rows.to_excel(data := io.BytesIO(), index=False, **options)
    return data.getvalue()


def test_what_excel_saves(file):
    text = "Amplitude (µT)\tPhase (rad)\r\n1,5\t0\r\n2\t0\r\n"
    for encoding in ("utf-16", "cp1252"):
        assert read_pulse(file(text.encode(encoding))).tolist() == [1.5, 2]
    assert_reads(file(workbook(table(Time=HOURS), startrow=2, startcol=1), "series.xlsx"))
    assert_reads(file(workbook(table(Date=HOURS.normalize(), Time=HOURS.time)), "series.xlsx"))
    grid = generate_maze(7, np.random.default_rng(0)).grid
    maze = read_maze(file(workbook(pd.DataFrame(grid), header=False), "maze.xlsx"))
    np.testing.assert_array_equal(maze.grid, grid)
    actions = workbook(pd.DataFrame({"Action": [3, 0, 4]}))
    assert read_list(file(actions, "list.xlsx"), "action", 9).tolist() == [3, 0, 4]


def test_what_is_not_read_is_named(file, monkeypatch):
    with pytest.raises(InputError, match=r"v7\.3 .* '-v7'"):
        read_pulse(file(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", "pulse.mat"))
    with pytest.raises(InputError, match=r"save it as \.xlsx"):
        read_series(file(b"\xd0\xcf\x11\xe0", "series.xls"))
    monkeypatch.delattr(pd, "to_numeric")  # so nothing can be parsed
    for text in ("1\n" * 500, "1 " * 500):
        with pytest.raises(InputError, match="the limit is 9 actions"):
            read_list(file(text), "action", 9)


_SCRAPS = [
    *',;\t|"\n\r-+.:/ T0192eZ\0é−',
    *("NaN", "inf", "1e999", "1e38", "-999", "24:00", "99:99", "+25:00", "9" * 30, "٣", "²"),
    *("0000-00-00", "9999-12-31", "1.234,5", "29.02.2023", "hour", "day", "time", "\n\n", "PM"),
]


def mutated(generator, text):
    for _ in range(generator.integers(1, 5)):
        at, kind = generator.integers(len(text) + 1), generator.integers(5)
        scrap, size = _SCRAPS[generator.integers(len(_SCRAPS))], generator.geometric(0.2)
        if kind == 0:
            text = text.replace(text[at : at + generator.integers(1, 5)] or "x", scrap)
        elif kind == 1:
            lines = text.split("\n")
            lines.insert(generator.integers(len(lines)), lines[generator.integers(len(lines))])
            text = "\n".join(lines[: generator.choice([2, 3, 26, 999, 999, 999])])
        else:
            text = text[:at] + ["", scrap, scrap][kind - 2] + text[at + size * (kind < 4) :]
    return text


@pytest.mark.parametrize("seed", range(2))
def test_a_mangled_file_gives_a_result_or_an_input_error(seed, file):
    """JAXRL_TEST_FUZZ_SECONDS makes it go on for longer."""
    generator, outcomes = np.random.default_rng(seed), []
    times = [form(HOURS[:48]) for form in TIMES.values()]
    times += [{}, {"day": HOURS.day[:48], "hour": HOURS.hour[:48]}, {"Time": HOURS.time[:48]}]
    series = [table(VALUES[:48], **x).to_csv(index=False) for x in times]
    maze = pd.DataFrame(generate_maze(5, generator).grid).to_csv(header=False, index=False)
    samples = [(lambda path: read_series(path).values, text) for text in series] + [
        (read_pulse, "amplitude_uT;phase_rad\n1,5;0\n2;0,25\n"),
        (lambda path: read_maze(path).grid, maze),
        (lambda path: read_list(path, "action", 99).to_numpy(), "Run 1\nstep,action\n1,3\n2,0\n"),
        (lambda path: read_list(path, "action", 99).to_numpy(), "actions: 1 2 3"),
    ]
    deadline = time.monotonic() + FUZZ_SECONDS
    while len(outcomes) < 3 * len(samples) or time.monotonic() < deadline:
        read, text = samples[len(outcomes) % len(samples)]
        with warnings.catch_warnings(action="ignore"):
            try:
                found = read(file(text := mutated(generator, text)))
            except InputError:
                found = None
        assert found is None or np.isfinite(found).all(), text
        outcomes.append(found is None)
    assert 0 < np.mean(outcomes) < 1
