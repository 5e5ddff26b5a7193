"""Reads users' files: text, JSON, and tables of numbers as people save them."""

import csv
import io
import json
import os
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice, takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl.errors import InputError, nearest

if TYPE_CHECKING:
    import pandas as pd

__all__: list[str] = []

MAX_BYTES = 32 * 2**20  # a century of hours
_SEPARATORS = ",;\t| "
_TITLE_ROWS = 100  # how far down the header may be


def read_bytes(path: str | os.PathLike) -> bytes:
    """Returns a file's content, unless it is past the size limit."""
    try:
        with open(os.fspath(path), "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: the file is larger than the limit of {MAX_BYTES >> 20} MB")
    return data


def read_text(path: str | os.PathLike) -> str:
    """Returns a UTF-8 file's text. Other bytes become �, which is harmless in a title or a note."""
    return read_bytes(path).decode("utf-8-sig", errors="replace")


def read_json(path: str | os.PathLike) -> Any:
    """Returns a JSON file's value."""
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON in UTF-8 ({error})") from error


def read_table(
    path: str | os.PathLike, columns: Sequence[str], labels: Sequence[str] = ()
) -> "pd.DataFrame":
    """Returns the named columns of a CSV file as floats, indexed by their row in the file.

    An empty cell is NaN. Empty lines are dropped, and so are rows of empty cells at either end;
    those between are kept, and marked in a further column, `blank`. The first of `labels` that
    the file has comes too, as text, in a column `label`.
    """
    import pandas as pd

    text = read_text(path)
    try:
        separator, header_row, header = _find_header(path, text, columns)
        rows = {n: row for n, row in _rows(text, separator) if n > header_row}
    except csv.Error as error:
        raise InputError(f"{path}: not a CSV file ({error})") from error

    width = max(i for i, name in enumerate(header) if name) + 1
    places = [header.index(column) for column in columns]
    filled = [n for n, row in rows.items() if any(row)]
    cells = {}
    for n, row in rows.items():
        if not any(row):
            if len(row) >= width and filled and filled[0] < n < filled[-1]:
                cells[n] = [""] * len(columns) + [True]
        elif len(row) < width or any(row[len(header) :]):
            raise InputError(
                f"{path}, row {n}: it has {len(row)} cells, and the header has {width}"
            )
        else:
            cells[n] = [row[i] for i in places] + [False]
    table = pd.DataFrame(list(cells.values()), list(cells), [*columns, "blank"])
    found = _numbers(path, table[list(columns)].astype(str))
    for at in [header.index(name) for name in labels if name in header][:1]:
        found["label"] = pd.Series({n: rows[n][at] for n in cells}, dtype=str)
    return found.assign(blank=table["blank"].astype(bool))


def read_grid(path: str | os.PathLike, max_size: int) -> "pd.DataFrame":
    """Returns a CSV file of numbers with no header, by the file's own rows and columns.

    Empty rows, empty columns at either side, and rows of mere text above the numbers are dropped.
    """
    import pandas as pd

    def numbers(rows: Iterable[tuple[int, list[str]]]) -> int:
        return sum(bool(re.fullmatch(r"[-−+]?\d+([.,]\d*)?", x)) for _, row in rows for x in row)

    text = read_text(path)
    try:
        separator = max(_SEPARATORS, key=lambda s: numbers(islice(_rows(text[:100_000], s), 200)))
        filled = (pair for pair in _rows(text, separator) if any(pair[1]))
        rows = dict(islice(dropwhile(lambda pair: not numbers([pair]), filled), max_size + 1))
    except csv.Error as error:
        raise InputError(f"{path}: not a CSV file ({error})") from error
    if not rows:
        raise InputError(f"{path}: found no numbers; the file must be a CSV in UTF-8")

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
    return _numbers(path, pd.DataFrame(cells, list(rows), names))


def read_list(path: str | os.PathLike, name: str, max_size: int) -> "pd.Series":
    """Returns a list of numbers, indexed by their row in the file.

    It is a table's column `name`; or, below any title, a number on each line, or all on one.
    """
    import pandas as pd

    lines = {n: x for n, x in enumerate(read_text(path).splitlines(), 1) if x.strip(",;| \t")}
    title = re.compile(r"[^\d\[]*[^\W\d]{3}[^\[]*")  # a word before any digit, and no list
    titles = dict.fromkeys(takewhile(lambda n: title.fullmatch(lines[n][:200]), lines))
    rows = {n: re.findall(r'[^,;|\s"\[\]]+', x) for n, x in lines.items() if n not in titles}
    if len(rows) > 1 and all(re.fullmatch(r"\s*\d+,0+\s*", lines[n]) for n in rows):
        rows = {n: [lines[n].strip()] for n in rows}  # a decimal comma, unless a header says not
    if max([len(rows), *map(len, rows.values())]) > max_size:
        raise InputError(f"{path}: the limit is {max_size:,} {name}s")
    widths = set(map(len, rows.values()))
    for n in titles:  # words with spaces between them are a header only above as many cells
        words = lines[n].split()
        cells = words if widths == {len(words)} and len(rows) > 1 else []
        cells = re.split(r"[,;|\t]", lines[n]) if re.search(r"[,;|\t]", lines[n]) else cells
        if len(cells) > 1 and name in (_plain_name(cell, [name]) for cell in cells):
            table = read_table(path, [name])
            rows = {n: [str(x).replace("nan", "")] for n, x in table[name][~table["blank"]].items()}
            break

    if not any(rows.values()):
        raise InputError(f"{path}: found no {name}s; the file needs a number on each line")
    if len(rows) > 1:
        for n in (n for n, cells in rows.items() if len(cells) > 1):
            raise InputError(
                f"{path}, row {n}: it has several cells; give one {name} on each line, or a header "
                f"with the column {name}"
            )
    found = [(n, x) for n, cells in rows.items() for x in cells]
    cells = pd.Series([x for _, x in found], [n for n, _ in found])
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    for n, cell in cells[numbers.isna().to_numpy()].head(1).items():
        raise InputError(f"{path}, row {n}: the {name} is {cell[:40]!r}, which is not a number")
    return numbers


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, [cell.strip() for cell in row]) for row in reader)


def _find_header(
    path: str | os.PathLike, text: str, columns: Sequence[str]
) -> tuple[str, int, list[str]]:
    """Returns the separator, row number and names of the row that has most of `columns`."""
    candidates = [
        (separator, n, [_plain_name(cell, columns) for cell in row])
        for separator in _SEPARATORS
        for n, row in islice(_rows(text, separator), _TITLE_ROWS)
    ]
    separator, n, header = max(
        candidates, key=lambda c: len(set(columns) & set(c[2])), default=(",", 0, [])
    )
    if not set(columns) & set(header):
        raise InputError(
            f"{path}: found no header with the columns {', '.join(columns)}; "
            "the file must be a CSV in UTF-8"
        )
    for column in columns:
        if header.count(column) > 1:
            raise InputError(f"{path}, row {n}: the column {column} appears more than once")
        if column not in header:
            others = [name for name in header if name and name not in columns]
            hint = f"; the nearest there is {nearest(column, others)!r}" if others else ""
            raise InputError(f"{path}, row {n}: the column {column} is missing{hint}")
    return separator, n, header


def _plain_name(cell: str, columns: Sequence[str]) -> str:
    """Returns wind_kwh for "Wind (kWh)" or "WindKWh", and amplitude_ut for "Amplitude [µT]"."""
    words = re.findall(r"[^\W_]+", cell.casefold().replace("μ", "u"))
    return {name.replace("_", ""): name for name in columns}.get("".join(words), "_".join(words))


def _numbers(path: str | os.PathLike, table: "pd.DataFrame") -> "pd.DataFrame":
    """Returns text cells as floats. The decimal mark is a point or a comma, the same throughout."""
    import pandas as pd

    def refuse(cells: pd.Series, cause: str) -> None:
        if len(cells):
            (row, column), cell = next(iter(cells.items()))
            raise InputError(f"{path}, row {row}: {column} is {cell[:40]!r}, {cause}")

    if table.empty:
        return table.astype(float)
    cells = table.stack().str.replace("−", "-")
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").astype(float)
    finite = numbers.abs() <= np.finfo(np.float32).max
    refuse(cells[~finite & (cells != "")], "which is not a finite number")

    commas = cells[cells.str.contains(",")]
    remedy = "so its comma may mark thousands; write numbers as in 1234.5"
    if cells.str.contains(".", regex=False).any():
        refuse(commas, f"but other cells have a decimal point, {remedy}")
    if commas.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
        refuse(commas, f"and every comma has three digits after it, {remedy}")
    return numbers.unstack()[table.columns]
