"""Finds the times of a table's rows, in whichever columns and spelling it has them."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxrl.envs.files.numbers import EMPTY

HOUR, DAY = 60, 1440  # times are in minutes
_MINUTE = np.timedelta64(1, "m")

# Splits a stamp into the parts that pandas reads. Whole stamps would take it far longer.
_STAMP = (
    r"(?i)^(?P<date>.*?)(?:(?:^|,?[\sT_]+)(?!\d\d?\.(?:0[1-9]|1[0-2])\.\d)"  # 31.01.24 is a date
    r"(?P<clock>\d\d?(?:[:.h]\d\d){1,2})(?:[.,]\d+)?\s*(?:(?P<half>[ap])\.?m\.?)?\s*[a-z]*\s*)?"
    r"(?P<offset>\+\d\d:?(?:\d\d)?|-\d\d:\d\d|(?<=:\d\d)-\d\d(?:\d\d)?)?$"
)
_RESPELLED = {
    r"\s*\(.*?\)|\s+(?:[-–]|to)\s+.*$": "",  # of "00:00 - 01:00 (CET)", the start is kept
    r"^(\d\d?)(?:\s*[-–]\s*\d\d?)?$": r"\1:00",  # an hour alone, or a span such as 00-01
    r"(T\d\d)(?=[-+Z]|$)": r"\1:00",
}
_LOOKS_LIKE_TIME = (
    r"(?i).*(?:\d:\d\d|\d[-/.]\d\d?[-/.]\d|\d{8}T\d|\d[ .-]*[a-z]{3,9}\.?[ ,-]+\d"
    r"|[a-z]{3} \d\d?,? \d{4}).*|\d\d?\s*[-–]\s*\d\d?"
)
# Words in a column's name. Numbers are times only under these, or if their pattern shows it.
_NAMES = {
    "time": r"(date_?|start_?)?time(_?stamp)?(_.*)?",
    "hour": r"(hours?|hr|hh|he|h)(_(of_day|of_year|ending|beginning|utc))?",
    "minute": r"minutes?|mi",
    "day": r"days?|dd?|dy|doy|day_?of_?year|date",
    "month": r"month|mo",
    "year": r"year|yr|yyyy",
}
_ROW_NUMBERS = r"|unnamed_0|index|row|id"  # pandas and R leave that column without a name
_THE_END = r"(^|_)(end|ending|to|until|stop)(_|$|time)"
_NOT_THE_START = rf"{_THE_END}|updat|creat|modif|publi|export|sunrise|sunset"


class Times(NamedTuple):
    text: pd.Series  # as the file has them
    minutes: pd.Series  # on the wall clock; NaN where a cell is empty or cannot be read
    offsets: pd.Series  # from UTC, 0 where none is given
    kind: str  # "clock" alone, "date" alone, a "count", a "stamp" with both, or "unix" time


def find(columns: pd.DataFrame) -> Times | None:
    """Returns the times that text columns hold, alone or together, or `None` if they hold none."""
    ordered = sorted(columns.items(), key=lambda x: bool(re.search(_NOT_THE_START, str(x[0]))))
    found: dict[str, list[Times]] = {}
    for name, cells in ordered:
        cells = cells.str.slice(0, 100).mask(cells.str.lower().isin(EMPTY), "")
        for kind, times in _read(str(name), cells):
            found.setdefault(kind, []).append(times)
    first = {kind: several[0] for kind, several in found.items()}

    stamps = found.get("stamp", [])
    date, clock = first.get("date") or _date_of(first), first.get("clock")
    if clock and "minute" in first:
        clock = _joined(clock, first["minute"], "clock")
    if date and clock:
        stamps.append(_joined(date._replace(minutes=date.minutes.ffill()), clock, "stamp"))
    if stamps:  # UTC's and the local time may stand side by side
        return next((x for x in stamps if x.minutes.min() % DAY == 0), stamps[0])
    return first.get("count") or clock or date or first.get("unreadable")


def counting(columns: pd.DataFrame) -> tuple[str, pd.Series] | None:
    """Returns a column that counts evenly, as a time would, and is not just the rows' numbers.

    Twelve rows are whole hours, whether each lasts 5, 10, 15, 20, 30 or 60 minutes. So a clock in
    any unit or spelling mostly makes the step that it made twelve rows before.
    """
    for name, cells in columns.items():
        last = cells.str.slice(-30).str.extract(r"(\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)\D*$")[0]
        steps = pd.to_numeric(last.str.replace(",", "."), errors="coerce").astype(float).diff()
        if re.fullmatch(_ROW_NUMBERS, str(name)) and steps.abs().median() == 1:
            continue
        moved = (steps.abs() > 0) & steps.shift(12).notna()
        if moved.any() and np.isclose(steps, steps.shift(12), 0.01, 0)[moved].mean() > 0.75:
            return str(name), cells
    return None


def _joined(one: Times, other: Times, kind: str) -> Times:
    text = (one.text + " " + other.text).str.strip()
    return Times(text, one.minutes + other.minutes, other.offsets, kind)


def _date_of(parts: dict[str, Times]) -> Times | None:
    """Returns the dates of a column of days, and of any for the month and the year."""
    if "day" not in parts:
        return None
    day = parts["day"]
    numbers = {
        name: parts[name].minutes.ffill() for name in ("year", "month", "day") if name in parts
    }
    if "month" in numbers and day.minutes.max() <= 31:
        dates = pd.DataFrame({"year": 2000} | numbers).clip(0, 9999)  # a leap year has every day
        minutes = _since_1970(pd.to_datetime(dates, errors="coerce"))
    elif "year" in numbers:  # days of the year
        years = pd.DataFrame({"year": numbers["year"].clip(0, 9999), "month": 1, "day": 1})
        minutes = _since_1970(pd.to_datetime(years, errors="coerce")) + DAY * (numbers["day"] - 1)
    else:  # if they begin again, as those of a week or a month do, they only count changes
        steps = numbers["day"].diff().fillna(0)
        again = (steps < 0).any() and (steps > 0).any() and numbers["day"].max() <= 366
        in_blocks = (steps != 0).sum() <= len(steps) / 23
        minutes = DAY * (
            steps.mask(steps < 0, 1).cumsum() if again and in_blocks else numbers["day"]
        )
    return day._replace(minutes=minutes, kind="date")


def _read(name: str, cells: pd.Series) -> Iterator[tuple[str, Times]]:
    """Yields what one column says of the time, if anything."""
    filled, zeros = cells[cells != ""], pd.Series(0.0, cells.index)
    role = next((role for role, pattern in _NAMES.items() if re.fullmatch(pattern, name)), None)
    if filled.empty:
        return
    text = cells
    if filled.str.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d:?(\d\d){0,3}").all():  # as in 2024013123
        digits = cells.str.replace(":", "").str.ljust(12, "0").where(cells != "", "")
        text = digits.str.replace(r"^(....)(..)(..)(..)(..).*", r"\1-\2-\3 \4:\5", regex=True)
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    numbers = numbers.where(numbers.abs() < 1e19)
    if numbers.count() == len(filled):
        if found := _from_numbers(role, numbers):
            kind, minutes = found[0], _by_starts(name, found[0], found[1].round())
            yield "stamp" if kind == "unix" else kind, Times(cells, minutes, zeros, kind)
    elif role == "time" or text[cells != ""].head(100).str.fullmatch(_LOOKS_LIKE_TIME).mean() > 0.5:
        minutes, offsets, kind = _from_text(text.where(cells != ""))
        if minutes.count() < len(filled) / 2:
            kind = "unreadable"
        if filled.nunique() > 1 or kind == "date":  # else it is the export's own
            yield kind, Times(cells, _by_starts(name, kind, minutes), offsets, kind)


def _by_starts(name: str, kind: str, minutes: pd.Series) -> pd.Series:
    """Returns the periods' starts, if the column's name says that it has their ends."""
    ends = kind in ("stamp", "unix") and re.search(_THE_END, name) and minutes.min() % DAY <= HOUR
    return minutes - minutes.min() % DAY if ends else minutes


def _from_numbers(role: str | None, numbers: pd.Series) -> tuple[str, pd.Series] | None:
    values = np.unique(numbers.dropna())
    steps, (low, high) = np.diff(values), values[[0, -1]]
    step = float(np.median(steps)) if len(steps) else 0.0
    regular = len(steps) > 10 and np.isclose(steps, step, rtol=0.01).mean() > 0.9
    if regular or role == "time":
        for unit in (1, 1e3, 1e6, 1e9):
            if 3e8 * unit < low < 5e9 * unit and step >= 60 * unit:
                return "unix", numbers / unit / 60
        if 2e4 < low < 8e4 and 0 < step < 0.05:  # a spreadsheet's days since 1899
            return "stamp", (numbers - 25_569) * DAY
    if role == "minute" and high > HOUR:
        return _elapsed(numbers)
    if role in ("minute", "day", "month", "year"):
        return role, numbers
    if role != "hour" and (periods := _periods_in_a_day(numbers, values)):
        return "clock", (numbers - low) * DAY / periods
    if role is None:
        return None
    if role == "time" and step > 100:  # seconds, or their thousandths
        return _elapsed(numbers / (60 if step < 1e5 else 6e4))
    if role == "time" and 0 < step < 0.05:  # parts of a day
        return "clock" if high <= 1 else "count", numbers * DAY
    if 2300 <= high <= 2400 and step >= 5:  # as in 2345
        return "clock", _from_zero(numbers // 100 * HOUR + numbers % 100)
    if high <= 24:
        return "clock", _from_zero(numbers * HOUR)
    return ("count", (numbers - (low == 1)) * HOUR) if role == "hour" else None


def _elapsed(minutes: pd.Series) -> tuple[str, pd.Series]:
    """Returns the kind of minutes that count from each midnight, or from the first alone."""
    return ("clock", _from_zero(minutes)) if minutes.max() <= DAY else ("count", minutes)


def _periods_in_a_day(numbers: pd.Series, values: np.ndarray) -> int:
    """Returns how many there are, if the numbers count them from 0 or 1; or else 0."""
    count, moves = len(values), numbers.diff()
    counts = values[0] in (0, 1) and np.array_equal(values - values[0], np.arange(count))
    in_turn = moves.isin([1, -1, 0, count - 1, 1 - count]).mean() > 0.9
    again = (moves.abs() == count - 1).any()  # or else they may only number the rows
    return (
        count if counts and in_turn and (count == 24 or (count in (48, 96, 288) and again)) else 0
    )


def _from_zero(clock: pd.Series) -> pd.Series:
    """Returns times of day that run to 24:00, and so name each period's end, by their starts."""
    return clock - clock.min() if clock.max() == DAY and clock.min() <= HOUR else clock


def _from_text(cells: pd.Series) -> tuple[pd.Series, pd.Series, str]:
    """Returns the minutes on the wall clock, their offsets from UTC, and their kind."""
    for spelling, plain in _RESPELLED.items():
        cells = cells.str.replace(spelling, plain, regex=True)
    # What follows a hyphen is a period's end if it varies. An offset hardly ever does.
    if cells.str.extract(r"\d:\d\d[-–](\d\d?:\d\d)$")[0].nunique() > 2:
        cells = cells.str.replace(r"(\d:\d\d)[-–]\d\d?:\d\d$", r"\1", regex=True)
    parts = cells.str.extract(_STAMP)
    clock = parts["clock"].fillna("0:00").str.replace("[.hH]", ":", regex=True)
    clock = pd.to_timedelta(clock.mask(clock.str.len() < 6, clock + ":00"), errors="coerce")
    clock = (clock / _MINUTE).round().where(cells.notna())
    half = parts["half"].str.lower().map({"a": 0, "p": DAY / 2})
    clock = _from_zero((clock % (DAY / 2) + half).fillna(clock).where(clock <= DAY))
    offsets = -_parsed("1970-01-01T00:00" + parts["offset"].fillna("Z"))
    clock = clock.where(offsets.notna())
    if not any(dates := parts["date"].dropna().unique()):
        return clock, offsets, "clock"

    # Whether 01/02 is in January shows from a number past 12, or else from leaving no gaps.
    leading = pd.Series(dates).str.extract(r"^\D*(\d+)\D+(\d+)").astype(float).max()
    orders = [bool(12 < leading[0] <= 31)] if leading.max() > 12 else [False, True]
    readings = (_parsed(parts["date"], dayfirst) + clock for dayfirst in orders)
    minutes = min(readings, key=lambda x: (x.sort_values().diff() > DAY).sum())
    if minutes.isna().all() and clock.nunique() > 1:  # dates in another language
        return clock, offsets, "clock"
    return minutes, offsets, "stamp" if (minutes % DAY > 0).any() else "date"


def _parsed(cells: pd.Series, dayfirst: bool = False) -> pd.Series:
    """Returns the minutes since 1970 in UTC, or NaN where pandas cannot read a cell."""
    read = partial(pd.to_datetime, format="mixed", dayfirst=dayfirst, errors="coerce", utc=True)
    spellings = cells.dropna().drop_duplicates()
    if read(spellings.head(50)).isna().mean() > 0.5:  # trying all of them would take minutes
        return pd.Series(np.nan, cells.index)
    minutes = _since_1970(read(spellings).dt.tz_localize(None))
    return cells.map(minutes.set_axis(spellings)).astype(float)


def _since_1970(dates: pd.Series) -> pd.Series:
    return (dates.dt.as_unit("s") - np.datetime64(0, "s")) / _MINUTE
