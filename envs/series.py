"""The microgrid's hourly series of wind, weather and prices: read from a file, or synthetic."""

import itertools
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from flax import struct

from jaxrl.envs.files import clock, doubts
from jaxrl.envs.files.tables import find_columns, read_table
from jaxrl.errors import InputError

__all__ = ["Series", "read_series", "synthetic_series"]

HOURS = 24
COLUMNS = ("wind_kwh", "outdoor_c", "buy_cents_kwh", "sell_cents_kwh")
OPTIONAL = ("solar_kwh", "load_kwh")
MAX_ROWS = 1_000_000
MAX_GAP = 3  # hours
_HEADERS = [
    (COLUMNS[0], *names, *optional)
    for optional in ((), OPTIONAL[:1], OPTIONAL[1:], OPTIONAL)
    for names in itertools.product(*((x, x + doubts.CHECKED) for x in COLUMNS[1:]))
]


class Series(struct.PyTreeNode):
    """Whole days of hours. Make one with `Series.of`."""

    values: Any  # [days, 24, 4], in the order of `COLUMNS`
    scores: Any  # [days, 24, 3]: wind, buy and sell, in deviations from their day's mean
    solar_kwh: Any = None  # [days, 24], if the site has any; in `scores` it counts as wind
    load_kwh: Any = None  # [days, 24]: all loads together at the market price, if it was measured

    @classmethod
    def of(cls, hours: np.ndarray, **optional: np.ndarray) -> Self:
        """Returns the series of `[24 · days, 4]` values, and of any `OPTIONAL` columns."""
        values = np.asarray(hours, np.float32).reshape(-1, HOURS, len(COLUMNS))
        seen = values[..., [0, 2, 3]].astype(np.float64)
        site = {name: np.asarray(x, np.float32).reshape(-1, HOURS) for name, x in optional.items()}
        seen[..., 0] += site.get("solar_kwh", 0)
        flat = np.ptp(seen, axis=1, keepdims=True) == 0
        spread = np.where(flat, np.inf, seen.std(1, keepdims=True))
        scores = (seen - seen.mean(1, keepdims=True)) / spread
        return cls(values, scores.astype(np.float32), **site)

    @property
    def days(self) -> int:
        return len(self.values)

    def supply_kwh(self, day: Any, hour: Any) -> Any:
        """Returns wind and sun together."""
        wind = self.values[day, hour][..., 0]  # the same gather as for the whole row, so they merge
        return wind if self.solar_kwh is None else wind + self.solar_kwh[day, hour]

    def table(self) -> tuple[Sequence[str], np.ndarray]:
        """Returns the columns and the rows of a file that holds this series."""
        site = {name: x.ravel() for name in OPTIONAL if (x := getattr(self, name)) is not None}
        rows = np.column_stack([self.values.reshape(-1, len(COLUMNS)), *site.values()])
        return (*COLUMNS, *site), rows


def load_series(data: Series | str | os.PathLike | None) -> Series:
    """Returns a series as it is, a path's series, or for `None` the synthetic one."""
    if isinstance(data, Series):
        return data
    return synthetic_series() if data is None else read_series(data)


def read_series(path: str | os.PathLike) -> Series:
    """Returns the series in a CSV file or a workbook. All that it mends, it warns of.

    Rows are put in the order of their times, and finer ones joined to hours. Gaps of up to 3 hours
    are interpolated.
    """
    header = find_columns(path, _HEADERS)
    columns = [name.removesuffix(doubts.CHECKED) for name in header]
    table, others = read_table(path, header, MAX_ROWS)
    doubts.check_names(path, others.columns, columns)
    table = _drop_spacers(path, table)[list(header)].set_axis(columns, axis=1)
    table = _without_markers(path, table)
    minutes, step = clock.place(path, others.loc[table.index])
    hours = (minutes.max() + step) / 60 if len(table) else 0
    if hours == 0 or hours % HOURS:
        raise InputError(
            f"{path}: its {len(table)} rows are not whole days of {HOURS} hours; "
            f"day {hours // HOURS:g} is partial, with {hours % HOURS:g}"
        )
    energies = ["wind_kwh", *columns[len(COLUMNS) :]]
    for name in energies:
        if len(negative := table[name][table[name] < 0]):
            raise InputError(
                f"{path}, row {negative.index[0]}: {name} is negative ({negative.iloc[0]:g})"
            )

    table = _without_gaps(path, table.loc[minutes.index], MAX_GAP * 60 // step)
    table = table.groupby(minutes).mean().reindex(range(0, int(hours) * 60, step))
    table = table.interpolate(limit_direction="both")
    table = table.groupby(table.index // 60).mean()
    table[energies] *= 60 // step
    if step < 60:
        notice = (
            f"its rows of {step} minutes were joined to hours: energy summed, the rest averaged"
        )
        warnings.warn(f"{path}: {notice}", stacklevel=2)
    doubts.check_units(path, table, header)
    table = table.clip(upper=np.finfo(np.float32).max)
    return Series.of(table[list(COLUMNS)].to_numpy(), **table[energies[1:]])


def _without_markers(path: str | os.PathLike, table: pd.DataFrame) -> pd.DataFrame:
    """Empties the cells that hold a logger's mark for a missing value."""
    marked = table.isin([-999, -999.9, -999.99, -9999, -9999.9, -99_999])
    marked["outdoor_c"] |= (table["outdoor_c"] <= -99) | (table["outdoor_c"] >= 999)
    if marked.any(axis=None):
        row, column = marked.stack().idxmax()
        notice = (
            f"{column} is {table.at[row, column]:g}, which counts as empty, as do others like it"
        )
        warnings.warn(f"{path}, row {row}: {notice}", stacklevel=3)
    return table.mask(marked)


def _without_gaps(path: str | os.PathLike, table: pd.DataFrame, longest: int) -> pd.DataFrame:
    empty = table.isna()
    for column in table:
        too_long = empty[column].rolling(longest + 1).sum().to_numpy() > longest
        if too_long.any():
            raise InputError(
                f"{path}, row {table.index[too_long.argmax() - longest]}: {column} is empty for "
                f"more than {MAX_GAP} hours in a row, too long a gap to interpolate"
            )
    if empty.any(axis=None):
        rows = empty.index[empty.any(axis=1)]
        listed = ", ".join(map(str, rows[:10])) + (", …" if len(rows) > 10 else "")
        warnings.warn(f"{path}: interpolated the empty cells in row {listed}", stacklevel=3)
    return table.interpolate(limit_direction="both")


def _drop_spacers(path: str | os.PathLike, table: pd.DataFrame) -> pd.DataFrame:
    """Drops the rows of empty cells, unless they must be hours for the days to be whole."""
    filled = table[~table["blank"]]
    if len(filled) == len(table) or len(table) % HOURS:
        return filled
    if len(filled) % HOURS:
        return table
    raise InputError(
        f"{path}, row {table['blank'].idxmax()}: the days are whole both with and without the "
        "empty rows, so they may be missing hours or mere spacing; fill them in or delete them"
    )


def synthetic_series() -> Series:
    """Returns a made-up year, always the same, roughly like the south of Finland's."""
    generator = np.random.RandomState(0)  # NumPy promises never to change this one's stream
    day, hour = np.divmod(np.arange(365 * HOURS), HOURS)

    def noise(memory: float) -> np.ndarray:
        """Returns an AR(1) process of unit variance."""
        x = generator.standard_normal(len(hour))
        for t in range(1, len(x)):
            x[t] = memory * x[t - 1] + np.sqrt(1 - memory**2) * x[t]
        return x

    daily, yearly = np.cos(2 * np.pi * hour / HOURS), np.cos(2 * np.pi * (day - 30) / 365)
    wind = 322 * np.clip(0.25 + 0.55 * noise(0.97), 0, 1)
    outdoor = 7 - 12 * yearly - 2 * daily + 4 * noise(0.99)
    sell = 4.2 - 0.8 * daily + 1.2 * noise(0.9)
    buy = sell + 0.5 * np.maximum(0, np.exp(1.3 * noise(0.7)) - 0.4)
    return Series.of(np.stack([wind, outdoor, buy, sell], axis=-1))


def parse_days(days: Any, count: int, name: str = "days") -> list[int]:
    """Returns the sorted days of a text such as "0-49,60", or of a list, in a series of `count`.

    "5-99/10" is every tenth day from 5 to 99, and "w4-42/5" the days of every fifth week.
    """
    is_list = isinstance(days, Iterable) and not isinstance(days, str)
    text = ",".join(map(str, days)) if is_list else str(days)
    chosen: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(
            r"\s*([wW]?)(\d{1,9})\s*(?:[-–]\s*\1?(\d{1,9})\s*(?:/([1-9]\d{0,8})\s*)?)?", part
        )
        if not match:
            raise InputError(f"{name}: {part!r} is not a day or a range of days, as in 0-49,60")
        first, last = int(match[2]), int(match[3] or match[2])
        unit, size = ("week", 7) if match[1] else ("day", 1)
        if first > last:
            raise InputError(f"{name}: {part!r} runs backwards; write {match[1]}{last}-{first}")
        if last * size >= count:
            raise InputError(
                f"{name}: {unit} {last} is out of range; "
                f"the series has {unit}s 0-{(count - 1) // size}"
            )
        for start in range(first, last + 1, int(match[4] or 1)):
            chosen.update(range(start * size, min(start * size + size, count)))
    return sorted(chosen)


def in_a_row(days: list[int]) -> list[np.ndarray]:
    """Returns sorted days, cut at each gap."""
    return np.split(np.array(days), np.flatnonzero(np.diff(days) > 1) + 1)


def format_days(days: list[int]) -> str:
    """Returns sorted days as `parse_days` reads them."""
    runs = in_a_row(days)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
