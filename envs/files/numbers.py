"""Numbers as people write them: a decimal point or comma, and marks between thousands."""

import os
import warnings

import numpy as np
import pandas as pd

from jaxrl.errors import InputError

EMPTY = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none")
_SPACED = r"[-+]?[1-9]\d{0,2}(?:[" + " \u00a0\u202f'’" + r"]\d{3})+(?:[.,]\d*)?"
_THREE_DIGITS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # with either meaning of its mark


def parse(path: str | os.PathLike, table: pd.DataFrame, separator: str) -> pd.DataFrame:
    """Returns text cells as floats, NaN where empty. The decimal mark is the same throughout."""
    if table.empty:
        return table.astype(float)

    def refuse(wrong: pd.Series, cause: str) -> None:
        if wrong.any():
            row, column = wrong.idxmax()
            raise InputError(f"{path}, row {row}: {column} is {cells[row, column][:40]!r}, {cause}")

    cells = table.stack().str.replace("−", "-")
    filled = ~cells.str.lower().isin(EMPTY)
    spaced = cells.str.fullmatch(_SPACED)
    cells[spaced] = cells[spaced].str.replace(r"[^-+.,\d]", "", regex=True)
    read = {".": _read(cells, ".", ","), ",": _read(cells, ",", ".")}
    refuse(filled & read["."].isna() & read[","].isna(), "which is not a finite number")
    misfits = {mark: filled & numbers.isna() for mark, numbers in read.items()}
    mark = "," if misfits["."].sum() > misfits[","].sum() else "."
    refuse(misfits[mark], f"but other cells have {mark!r} as their decimal mark")

    # 1,234 and 1.234 are told apart only by the other cells.
    open_ended = cells.str.fullmatch(_THREE_DIGITS)
    if not open_ended.any():
        return read[mark].unstack()[table.columns]
    decimal = cells.str.contains(mark, regex=False)
    grouped = cells.str.contains("," if mark == "." else ".", regex=False)
    remedy = "so its mark may be decimal or may mark thousands; write numbers as in 1234.5"
    if not (grouped & ~open_ended).any():  # no cell such as 1,234.5 shows that thousands are marked
        whole = filled & ~decimal & ~grouped
        if not (decimal & ~open_ended).any():
            among_whole = decimal & _in_column(whole) & (separator == ";")
            refuse(grouped | among_whole, f"and no cell shows which the decimal mark is, {remedy}")
        refuse(grouped & _in_column(decimal), f"and its column has {mark!r} too, {remedy}")
        odd = (
            decimal & ~_in_column(decimal & ~open_ended) & (_in_column(whole) | (separator == ";"))
        )
        if (doubtful := grouped | (odd & (separator != ","))).any():
            row, column = at = doubtful.idxmax()
            doubt = f"{column} is {cells[at]!r}, which is read as {read[mark][at]:g}"
            warnings.warn(
                f"{path}, row {row}: {doubt}; if that is wrong, write numbers as in 1234.5",
                stacklevel=1,
            )
    return read[mark].unstack()[table.columns]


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
