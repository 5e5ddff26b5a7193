"""Seeded property tests: however a file is saved, it reads as the clean one does."""

import numpy as np
import pandas as pd
import pytest

from folders import read_pulse
from jaxrl import InputError
from jaxrl.envs.files.lists import read_list
from jaxrl.envs.maze import generate_maze, read_maze
from jaxrl.envs.series import COLUMNS, read_series

HOURS = pd.date_range("2024-01-01", periods=72, freq="h")


def saved(generator, rows, header=None):
    """Returns rows as bytes, with a random choice of each habit."""
    pick = generator.choice
    separator = pick([",", ";", "\t", ", "])
    mark = pick([".", ","]) if "," not in separator else "."
    rows = [[str(x).replace(".", mark) for x in row] for row in rows]
    if header:
        spell = pick([str.upper, str.title, " {} ".format, lambda name: name.replace("_", " ")])
        extra = generator.integers(2)
        rows = [[*map(spell, header), *["note"] * extra]] + [x + ["ok"] * extra for x in rows]
        order = generator.permutation(len(rows[0]))
        rows = [[row[i] for i in order] for row in rows]
    lines = [separator.join(row) for row in rows]
    for place in generator.integers(len(lines) + 1, size=generator.integers(3)):
        lines.insert(place, "")
    lines = [["My data", ""], ["Saved by hand"], []][generator.integers(3)] + lines
    return (pick(["", "\ufeff"]) + pick(["\n", "\r\n"]).join(lines) + pick(["", "\n"])).encode()


@pytest.fixture
def file(tmp_path):
    def write(data):
        (tmp_path / "file.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
        return tmp_path / "file.csv"

    return write


@pytest.mark.parametrize("seed", range(25))
def test_every_reader_gives_the_clean_result(seed, file):
    generator = np.random.default_rng(seed)
    hours = generator.uniform([0, -20, 1, 1], [300, 30, 9, 9], (24, 4)).round(2)
    found = read_series(file(saved(generator, hours, COLUMNS))).values[0]
    np.testing.assert_array_equal(found, hours.astype(np.float32))

    samples = generator.uniform([1, -3], [20, 3], (9, 2)).round(4)
    found = read_pulse(file(saved(generator, samples, ["amplitude_uT", "phase_rad"])))
    np.testing.assert_allclose(found, samples[:, 0] * np.exp(1j * samples[:, 1]))

    grid = generate_maze(7, generator).grid
    np.testing.assert_array_equal(read_maze(file(saved(generator, grid))).grid, grid)

    actions = generator.integers(12, size=(20, 1))
    for data in (saved(generator, actions), saved(generator, actions, ["action"])):
        assert read_list(file(data), "action", 100).tolist() == actions.ravel().tolist()


@pytest.mark.parametrize(
    "text",
    [
        *("[3, 0, 4]", "My run\n3 0 4\n", "3,0\n0,0\n4,0", "Run 7\n3;\n0;\n4.0;"),
        *("action,note\n3,jump\n0,run\n4,", ",action\n0,3\n1,0\n2,4", "My action list\n3\n0\n4"),
        *("note,action\njump,3\nwait,0\nrun,4", "step action\n1 3\n2 0\n3 4"),
    ],
)
def test_other_ways_to_write_a_list(text, file):
    assert read_list(file(text), "action", 3).tolist() == [3, 0, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,3\n2,0\n", "row 1: it has several cells"),
        ("1\n" * 4, "limit is 3"),
        ("1 # run\n2\n", "row 1"),
        ("step,action\n1,\n2,", "row 2"),
        ("all = [1,\n2]", "row 1"),
    ],
)
def test_a_list_that_is_ambiguous_or_too_long(text, message, file):
    with pytest.raises(InputError, match=message):
        read_list(file(text), "action", 3)


def timed(times, outdoor=5):
    return "\n".join([";".join(["Time", *COLUMNS]), *(f"{x};100;{outdoor};4;3" for x in times)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%dT%H:%M:%S+02:00", "%Y-%m-%d %H:%M:%S.000Z", "%d.%m.%Y %H.%M", "%d/%m/%y %H:%M"),
        *("%m/%d/%Y %I:%M %p", "%d %b %Y, %H:%M", "%H:%M", "%H", "%Y-%m-%d %H:%M-0500"),
        *(
            "%Y-%m-%dT%H+02:00",
            "%Y%m%dT%H%M%S",
            "%m/%d/%Y %I %p",
            "%H:%M %d/%m/%Y",
            "%H%M",
            "%Y%m%d%H",
        ),
    ],
)
def test_times_are_checked_however_they_are_spelled(spelling, file):
    times = list(HOURS.strftime(spelling))
    assert read_series(file(timed(times))).days == 3
    faults = {
        "row 29: .* is 2 hours after": times[:27] + times[28:],
        "row 30: .* repeats": times[:28] + times[27:],
        "row 2: .* midnight": times[1:49],
    }
    for message, faulty in faults.items():
        with pytest.raises(InputError, match=message):
            read_series(file(timed(faulty)))


def test_a_missing_day_is_reported(file):
    with pytest.raises(InputError, match=r"row 26: .* 25 hours after"):
        read_series(file(timed([*HOURS[:24], *HOURS[48:]])))


@pytest.mark.parametrize(("outdoor", "unit"), [(278, "kelvin"), (71, "°F")])
def test_a_temperature_in_another_unit_is_refused_unless_it_is_meant(outdoor, unit, file):
    text = timed(HOURS, outdoor)
    with pytest.raises(InputError, match=f"outdoor_c looks like {unit}.* outdoor_c_checked"):
        read_series(file(text))
    meant = read_series(file(text.replace("outdoor_c", "Outdoor (°C, checked)")))
    assert (meant.values == [100, outdoor, 4, 3]).all()


def test_a_pulse_in_tesla_is_refused_until_its_unit_is_given(file):
    for header in ("amplitude_uT,phase_rad", "real,imag"):
        path = file(f"{header}\n5e-6,0\n")
        with pytest.raises(InputError, match=r"5e-06.*--unit"):
            read_pulse(path)
        np.testing.assert_allclose(read_pulse(path, unit="T"), [5])
        np.testing.assert_allclose(read_pulse(path, unit="uT"), [5e-6])


def test_phases_past_a_turn_need_their_unit_in_the_header(file):
    with pytest.raises(InputError, match="as if in degrees"):
        read_pulse(file("amplitude_uT,phase_rad\n5,90\n"))
    np.testing.assert_allclose(read_pulse(file("amplitude_uT,Phase (deg)\n5,90\n")), [5j])
    unwrapped = file(f"amplitude_uT,phase_unwrapped_rad\n5,{4.5 * np.pi}\n")
    np.testing.assert_allclose(read_pulse(unwrapped), [5j])
