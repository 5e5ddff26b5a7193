"""Reads tables of numbers as people save them."""

import csv
import io
import os
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice

import numpy as np
import pandas as pd

from jaxrl.envs.files import numbers
from jaxrl.envs.files.text import read_sheet
from jaxrl.errors import InputError, nearest

_SEPARATORS = ",;\t| "
_NUMBER = re.compile(r"[-−+]?\d+([.,]\d*)?([eE][-+]?\d+)?")
_HEAD = 100_000  # characters in which the separator and the header are looked for
_TITLE_ROWS = 100  # how far down the header may be

Header = tuple[str, int, list[str]]  # the separator, the row's number, and its names


def read_table(
    path: str | os.PathLike, columns: Sequence[str], max_rows: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns a table's named columns as floats and its others as text, by their row in the file.

    An empty cell is NaN. Empty lines are dropped, and so are rows of empty cells at either end;
    those between are kept, and marked in a further column of the first, `blank`.
    """
    text = read_sheet(path)
    separator, header_row, header = _find_header(path, text, columns)
    below = ((n, row) for n, row in _rows(path, text, separator) if n > header_row)
    rows = dict(islice(((n, x) for n, x in below if len(x) > 1 or any(x)), 2 * max_rows + 1))
    filled = [n for n, row in rows.items() if any(row)]
    if filled and _are_units(dict(zip(header, rows[filled[0]], strict=False)), columns):
        del rows[filled.pop(0)]
    if len(filled) > max_rows or len(rows) > 2 * max_rows:
        raise InputError(f"{path}: it has more rows than the limit of {max_rows:,}")

    width = max(i for i, name in enumerate(header) if name) + 1
    cells = {}
    for n, row in rows.items():
        if any(row) and (len(row) < width or any(row[len(header) :])):
            raise InputError(
                f"{path}, row {n}: it has {len(row)} cells, and the header has {width}"
            )
        if len(row) >= width and filled and filled[0] <= n <= filled[-1]:
            cells[n] = row[:width]
    table = pd.DataFrame(list(cells.values()), list(cells), header[:width], dtype=str)
    found = numbers.parse(path, table[list(columns)], separator)
    return found.assign(blank=~found.index.isin(filled)), table.drop(columns=list(columns))


def find_columns(path: str | os.PathLike, choices: Sequence[Sequence[str]]) -> Sequence[str]:
    """Returns the choice of columns of which a table's header has most, or else the first."""
    names = list(dict.fromkeys(name for choice in choices for name in choice))
    rows = [set(row) for _, _, row in _possible_headers(path, read_sheet(path), names)]
    return max(choices, key=lambda x: max((len(row & set(x)) for row in rows), default=0))


def read_grid(path: str | os.PathLike, max_size: int) -> pd.DataFrame:
    """Returns a CSV file of numbers with no header, by the file's own rows and columns.

    Empty rows, empty columns at either side, and rows of mere text above the numbers are dropped.
    """

    def count(rows: Iterable[tuple[int, list[str]]]) -> int:
        return sum(bool(_NUMBER.fullmatch(x)) for _, row in rows for x in row)

    text = read_sheet(path)
    separator = max(_SEPARATORS, key=lambda s: count(islice(_rows(path, text[:_HEAD], s), 200)))
    filled = (pair for pair in _rows(path, text, separator) if any(pair[1]))
    rows = dict(islice(dropwhile(lambda pair: not count([pair]), filled), max_size + 1))
    if not rows:
        raise InputError(f"{path}: found no numbers; the file must be a CSV or a workbook")

    spans = {n: np.flatnonzero(list(map(bool, row)))[[0, -1]].tolist() for n, row in rows.items()}
    first, last = statistics.mode(map(tuple, spans.values()))
    if max(len(rows), last - first + 1) > max_size:
        raise InputError(f"{path}: the limit is {max_size} rows and {max_size} columns")
    for n, span in spans.items():
        if span != [first, last] or not all(rows[n][first:last]):
            raise InputError(
                f"{path}, row {n}: it has {sum(map(bool, rows[n]))} cells filled, and should have "
                f"the {last - first + 1} of columns {first + 1} to {last + 1}, as most rows do"
            )
    cells = [row[first : last + 1] for row in rows.values()]
    names = [f"column {n + 1}" for n in range(first, last + 1)]
    return numbers.parse(path, pd.DataFrame(cells, list(rows), names), separator)


def _rows(path: str | os.PathLike, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's number in the file, and its cells."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        yield from ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    except csv.Error as error:
        raise InputError(f"{path}: not a CSV file ({error})") from error


def _possible_headers(path: str | os.PathLike, text: str, names: Sequence[str]) -> Iterator[Header]:
    for separator in _SEPARATORS:
        for n, row in islice(_rows(path, text[:_HEAD], separator), _TITLE_ROWS):
            yield separator, n, [plain_name(cell, names) for cell in row]


def _are_units(row: dict[str, str], columns: Sequence[str]) -> bool:
    """Returns whether a row only repeats the units that end the columns' names, as kWh or °C."""
    cells = [row.get(name, "") for name in columns]
    units = (f"_{plain_name(cell, ())}".rstrip("_") for cell in cells)
    return any(cells) and all(map(str.endswith, columns, units))


def _find_header(path: str | os.PathLike, text: str, columns: Sequence[str]) -> Header:
    """Returns the row that has most of `columns`."""
    candidates = _possible_headers(path, text, columns)
    separator, n, header = max(
        candidates, key=lambda c: len(set(columns) & set(c[2])), default=(",", 0, [])
    )
    if not set(columns) & set(header):
        raise InputError(
            f"{path}: found no header with the columns {', '.join(columns)}; "
            "the file must be a CSV or a workbook"
        )
    for column in columns:
        if header.count(column) > 1:
            raise InputError(f"{path}, row {n}: the column {column} appears more than once")
        if column not in header:
            others = [name for name in header if name and name not in columns]
            hint = f"; the nearest there is {nearest(column, others)!r}" if others else ""
            raise InputError(f"{path}, row {n}: the column {column} is missing{hint}")
    return separator, n, header


def plain_name(cell: str, columns: Sequence[str]) -> str:
    """Returns wind_kwh for "Wind (kWh)" or "WindKWh", and amplitude_ut for "Amplitude [µT]"."""
    words = re.findall(r"[^\W_]+", cell.casefold().replace("μ", "u"))
    return {name.replace("_", ""): name for name in columns}.get("".join(words), "_".join(words))
