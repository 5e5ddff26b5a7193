"""Lays a table's rows on whole days of hours, by their times."""

import os
import warnings

import numpy as np
import pandas as pd

from jaxrl.envs.files.times import DAY, HOUR, Times, counting, find
from jaxrl.errors import InputError

_ROWS_IN_A_DAY = (24, 48, 72, 96, 144, 288, 1440)
_SPELL = "write the times as in 2024-01-31 13:15, or delete the column if each row is an hour"


def place(path: str | os.PathLike, columns: pd.DataFrame) -> tuple[pd.Series, int]:
    """Returns each row's minutes from the first midnight, in that order; and a row's own minutes.

    `columns` are the table's text. If they hold nothing like a time, each row is an hour.
    """
    if times := find(columns):
        return _by_times(path, times)
    if found := counting(columns):
        name, cells = found
        raise InputError(
            f"{path}: the column {name!r} counts evenly ({', '.join(cells.str[:20].head(3))}, …), "
            f"as a time would, but its unit is not known. Name it hour or minute if it counts "
            f"those from midnight; or {_SPELL}"
        )
    return pd.Series(np.arange(len(columns)) * HOUR, columns.index), HOUR


def _by_times(path: str | os.PathLike, times: Times) -> tuple[pd.Series, int]:
    """Returns what `place` does.

    Rows follow each other with no gap, but at a clock change whose offsets the file gives: there
    an hour is missing, or comes twice. Anything else out of step raises `InputError` at its row.
    """

    def notice(text: str) -> None:
        warnings.warn(f"{path}: {text}", stacklevel=1)

    def error(row: int, cause: str) -> InputError:
        return InputError(f"{path}, row {row}: the time {times.text[row][:60]!r} {cause}")

    unread = times.minutes.isna() & (times.text != "")
    if unread.any():
        raise error(unread.idxmax(), f"cannot be read; {_SPELL}")
    wall = _dated(path, times)
    absolute = wall - times.offsets.where(times.minutes.notna()).ffill().bfill()
    if not absolute.is_monotonic_increasing:
        absolute = absolute.sort_values(kind="stable")
        wall = wall[absolute.index]
        notice("its rows are not in the order of their times, and were put in that order")

    steps = absolute.diff().iloc[1:]
    step = int(steps[steps > 0].mode().min()) if (steps > 0).any() else HOUR
    step = step if step and HOUR % step == 0 else HOUR
    leap = (steps == DAY + step) & _is_first_of_march(wall.iloc[1:]) & (times.kind != "count")
    if wall.iloc[0] % DAY:
        ends = '; if it ends a period, put "end" in its column\'s name'
        hint = ends if wall.iloc[0] % DAY == step and times.kind == "stamp" else ""
        if times.kind == "unix":
            hour, minute = divmod(int(wall.iloc[0] % DAY), HOUR)
            hint = f". As Unix time it is {hour:02}:{minute:02} UTC; for local days, {_SPELL}"
        raise error(wall.index[0], f"is the earliest, and should be a day's midnight{hint}")
    if (wrong := (steps != step) & ~leap).any():
        jump = steps[wrong].iloc[0] / HOUR
        cause = f"is {jump:g} hours after the last" if jump else "repeats the last, to the minute"
        raise error(
            wrong.idxmax(),
            f"{cause}. Every day needs its 24 hours once; at a clock change, give the offsets "
            "from UTC, or use standard time all year",
        )

    counted = pd.Series(np.arange(len(wall)) * step, wall.index)
    shifts = (wall - absolute) - (wall - absolute).iloc[0]
    if (odd := (shifts.abs() > HOUR) | (shifts % step != 0)).any():
        raise error(odd.idxmax(), "is in another time zone than the first; use one throughout")
    if shifts.any():
        notice("the clock changes, so a missing hour was interpolated, or a repeated one averaged")
    return counted + shifts.astype(int), step


def _dated(path: str | os.PathLike, times: Times) -> pd.Series:
    """Returns every row's minutes. What the times leave open follows from the order of the rows."""
    minutes = times.minutes
    if times.kind == "date":
        minutes = minutes.ffill().bfill()
        sizes, backwards = minutes.value_counts(), not minutes.is_monotonic_increasing
        if backwards or (rows := sizes.max()) not in _ROWS_IN_A_DAY:
            cause = "are not in order" if backwards else f"have up to {rows} rows each"
            raise InputError(f"{path}: its days {cause}, and no column gives the time of day")
        return minutes + minutes.groupby(minutes).cumcount() * DAY // rows
    known = minutes.dropna()
    if times.kind == "clock":  # each step is the shortest way round
        absolute = known - times.offsets[known.index]
        steps = (absolute.diff().fillna(0) + DAY / 2) % DAY - DAY / 2
        known = known - absolute + absolute.iloc[0] + steps.cumsum()
    if len(known) == len(minutes):
        return known
    # An empty cell's time lies evenly between its neighbours', or a step past the last.
    places, found = np.arange(len(minutes)), np.flatnonzero(minutes.notna())
    step = np.median(np.diff(known) / np.diff(found)) if len(found) > 1 else HOUR
    drift = np.interp(places, found, known - step * found)
    return pd.Series(drift + step * places, minutes.index).round()


def _is_first_of_march(minutes: pd.Series) -> pd.Series:
    """Returns whether each time is the midnight after a 29 February, which some years leave out."""
    day_before = pd.to_datetime(minutes.clip(-1e8, 1e8) - DAY, unit="m").dt
    return (minutes % DAY == 0) & (day_before.month == 2) & (day_before.day == 29)
