"""Numbers as people write them: a decimal point or comma, and marks between thousands."""

import os
import warnings

import numpy as np
import pandas as pd

from jaxrl.errors import InputError

EMPTY = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none")
_SPACED = r"[-+]?[1-9]\d{0,2}(?:[" + " \u00a0\u202f'’" + r"]\d{3})+(?:[.,]\d*)?"
_THREE_DIGITS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # with either meaning of its mark
_REMEDY = "write numbers as in 1234.5"


def parse(path: str | os.PathLike, table: pd.DataFrame, separator: str) -> pd.DataFrame:
    """Returns text cells as floats, NaN where empty. The decimal mark is the same throughout."""
    if table.empty:
        return table.astype(float)
    cells = table.stack().str.replace("−", "-")
    filled = ~cells.str.lower().isin(EMPTY)
    spaced = cells.str.fullmatch(_SPACED)
    cells[spaced] = cells[spaced].str.replace(r"[^-+.,\d]", "", regex=True)
    read = {".": _read(cells, ".", ","), ",": _read(cells, ",", ".")}
    unread = filled & read["."].isna() & read[","].isna()
    _refuse(path, cells[unread], "which is not a finite number")
    misfits = {mark: cells[filled & numbers.isna()] for mark, numbers in read.items()}
    mark = min(misfits, key=lambda mark: len(misfits[mark]))
    _refuse(path, misfits[mark], f"but other cells have {mark!r} as their decimal mark")
    if len(doubtful := _ambiguous(path, cells[filled], mark, separator)):
        row, column = at = doubtful.index[0]
        doubt = f"{column} is {cells[at]!r}, which is read as {read[mark][at]:g}"
        warnings.warn(f"{path}, row {row}: {doubt}; if that is wrong, {_REMEDY}", stacklevel=1)
    return read[mark].unstack()[table.columns]


def _ambiguous(path: str | os.PathLike, cells: pd.Series, mark: str, separator: str) -> pd.Series:
    """Returns the cells such as 1,234 whose decimal `mark` only other columns show.

    It refuses those for which nothing shows it.
    """
    either = cells.str.fullmatch(_THREE_DIGITS)
    decimal = cells.str.contains(mark, regex=False)
    grouped = cells.str.contains("," if mark == "." else ".", regex=False)
    if not either.any() or (grouped & ~either).any():  # 1,234.5 shows that thousands are marked
        return cells[:0]
    doubt = f"so its mark may be decimal or may mark thousands; {_REMEDY}"
    among_whole, semicolons = _in_column(~decimal & ~grouped), separator == ";"
    if not (decimal & ~either).any():
        unknown = grouped | (decimal & among_whole & semicolons)
        _refuse(path, cells[unknown], f"and no cell shows which the decimal mark is, {doubt}")
    _refuse(path, cells[grouped & _in_column(decimal)], f"and its column has {mark!r} too, {doubt}")
    odd = decimal & ~_in_column(decimal & ~either) & (among_whole | semicolons)
    return cells[grouped | (odd & (separator != ","))]


def _refuse(path: str | os.PathLike, cells: pd.Series, cause: str) -> None:
    if len(cells):
        row, column = cells.index[0]
        raise InputError(f"{path}, row {row}: {column} is {cells.iloc[0][:40]!r}, {cause}")


def _read(cells: pd.Series, decimal: str, thousands: str) -> pd.Series:
    """Returns the numbers, or NaN for a cell that is none with these marks."""
    pattern = rf"[-+]?[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+(?:[{decimal}]\d*)?"
    marked = cells.str.contains(thousands, regex=False)
    plain = cells.where(~marked | cells.str.fullmatch(pattern), "").str.replace(thousands, "")
    numbers = pd.to_numeric(plain.str.replace(decimal, "."), errors="coerce").astype(float)
    return numbers.where(numbers.abs() <= np.finfo(np.float32).max)


def _in_column(flags: pd.Series) -> pd.Series:
    """Returns for each cell whether any in its column is flagged."""
    return flags.groupby(level=1).transform("any")
