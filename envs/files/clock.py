"""Checks that a series' column of times runs from midnight, hour by hour."""

import os
import warnings

import numpy as np
import pandas as pd

from jaxrl.errors import InputError

__all__: list[str] = []

# A date, a clock, or both. A zone is passed over, as the days are those of the wall clock.
_STAMP = (
    r"(?i)^(?P<date>.*?)(?:(?:^|,?[\sT_]+)(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.]\d\d)?"
    r"(?:\.0+)?\s*(?:(?P<half>[ap])\.?m\.?)?\s*[a-z]*(?:[-+]\d\d:?\d*)?)?$"
)


def check_hours(path: str | os.PathLike, times: pd.Series) -> None:
    """Raises `InputError` at the first row that is out of step. `times` is text, indexed by row."""
    hours, dated = _hours(times.where(times != ""))
    if hours[times != ""].isna().any():
        row = hours[times != ""].isna().idxmax()
        warnings.warn(
            f"{path}, row {row}: cannot read the time {times[row][:40]!r}, so the rows are taken "
            "as consecutive hours from midnight",
            stacklevel=2,
        )
        return
    drift = (hours - np.arange(len(hours))).dropna()
    if len(drift) and drift.iloc[0] % 24:
        row = drift.index[0]
        raise InputError(f"{path}, row {row}: the time {times[row]!r} should be a day's midnight")
    jumps = drift.diff() if dated else (drift.diff() + 12) % 24 - 12
    for row, jump in jumps[jumps.abs() > 0].head(1).items():
        cause = "repeats the one before" if jump == -1 else f"is {jump + 1:g} hours after the last"
        raise InputError(
            f"{path}, row {row}: the time {times[row]!r} {cause}. Every day needs its 24 hours "
            "once, in order; at a clock change, use standard time all year"
        )


def _hours(times: pd.Series) -> tuple[pd.Series, bool]:
    """Returns the times as hours, NaN where unreadable, and whether they count the days too."""
    if times.dropna().str.fullmatch(r"(19|20)\d{8}(\d\d){0,2}").all():  # as in 2024013123
        times = times.str.ljust(14, "0").str.replace(r"(.{8})", r"\1T", n=1, regex=True)
    numbers = pd.to_numeric(times.str.replace(",", "."), errors="coerce")
    if numbers.count() == times.count():
        step = numbers.diff().abs().median()
        if step > 100:  # Unix time, which does not say when midnight is
            return (numbers - numbers.min()) / (3600 if step < 1e5 else 3.6e6), True
        hours = numbers * (24 if step < 0.05 else 0.01 if step == 100 else 1)  # days, or as in 2300
        return hours.round(1), hours.max() > 24
    parts = times.str.extract(_STAMP)
    hour, minute = (parts[name].astype(float).fillna(0) for name in ("hour", "minute"))
    half = parts["half"].str.lower()
    clock = (hour % 12 + 12 * (half == "p")).where(half.notna(), hour) + minute / 60
    if not any(names := list(parts["date"].dropna().unique())):
        return clock.where(times.notna()), False

    def read(dayfirst: bool) -> pd.Series:
        local = pd.Index(names).str.replace(r"(\+\d\d:?\d*|-\d\d:\d\d)$", "", regex=True)
        dates = pd.to_datetime(local, format="mixed", dayfirst=dayfirst, errors="coerce", utc=True)
        hours = pd.Series((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(hours=1), names)
        return parts["date"].map(hours).astype(float) + clock

    # Whether 01/02 is in January shows from the next day on.
    return min(map(read, (False, True)), key=lambda x: (x.diff() != 1).sum()), True
