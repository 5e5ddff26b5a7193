"""Reads a list of numbers as people type it."""

import os
import re
from collections.abc import Collection
from itertools import islice, takewhile

import numpy as np
import pandas as pd

from jaxrl.envs.files.tables import plain_name, read_table
from jaxrl.envs.files.text import read_sheet
from jaxrl.errors import InputError

_TITLE = re.compile(r"[^\d\[]*[^\W\d]{3}[^\[]*")  # a word before any digit, and no list
_LABELLED = re.compile(r"[^\d:=]*[:=]\s*(\d+(?:[,;\s]+\d+)+)[,;\s]*")  # as in "moves: 1 2 3"
_CELL = re.compile(r'[^,;|\s"\[\]]+')
_TITLE_LINES = 100


def read_list(
    path: str | os.PathLike, name: str, max_size: int, words: Collection[str] = ()
) -> pd.Series:
    """Returns a list of numbers, indexed by their row in the file.

    It is a table's column `name`; or, below any title, a number on each line, or all on one.
    `words` are what people may write in place of a number, which must not pass for a title.
    """
    too_long = InputError(f"{path}: the limit is {max_size:,} {name}s")
    if len(text := read_sheet(path)) > 100 * (max_size + _TITLE_LINES):
        raise too_long
    numbered = enumerate(text.splitlines(), 1)
    filled = ((n, line) for n, line in numbered if line.strip(",;| \t"))
    lines = dict(islice(filled, max_size + _TITLE_LINES + 1))
    if len(lines) > max_size + _TITLE_LINES:
        raise too_long
    label = re.compile(rf'(?i)^\W*{name}s?"?\s*(?:[:=]\s*(?=[\d\[])|\s+(?=\d[\d,;\s]*$))')
    lines = {n: label.sub("", line) for n, line in lines.items()}
    if lines and (match := _LABELLED.fullmatch(lines[last := max(lines)])):
        lines[last] = match[1]

    def is_title(n: int) -> bool:
        named = {word.lower() for word in re.findall(r"[^\W\d]+", lines[n][:200])}
        is_data = named <= {word.lower() for word in words} or _LABELLED.fullmatch(lines[n][:200])
        return bool(_TITLE.fullmatch(lines[n][:200])) and not is_data

    titles = [lines.pop(n) for n in list(takewhile(is_title, lines))]
    rows = {
        n: [cell[0] for cell in islice(_CELL.finditer(line), max_size + 1)]
        for n, line in lines.items()
    }
    if len(rows) > 1 and all(re.fullmatch(r'\s*"?\d+,0+"?\s*', line) for line in lines.values()):
        rows = {n: [line.strip(' \t"')] for n, line in lines.items()}  # a decimal comma
    if any(_is_header(title, name, list(rows.values())) for title in titles):
        table, _ = read_table(path, [name], max_size)
        rows = {n: [str(x).replace("nan", "")] for n, x in table[name][~table["blank"]].items()}
    if max([len(rows), *map(len, rows.values())]) > max_size:
        raise too_long

    if not any(rows.values()):
        raise InputError(f"{path}: found no {name}s; the file needs a number on each line")
    if len(rows) > 1 and (crowded := [n for n, cells in rows.items() if len(cells) > 1]):
        raise InputError(
            f"{path}, row {crowded[0]}: it has several cells; give one {name} on each line, or a "
            f"header with the column {name}"
        )
    found = [(n, x) for n, cells in rows.items() for x in cells]
    cells = pd.Series([x for _, x in found], [n for n, _ in found])
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    if len(wrong := cells[~np.isfinite(numbers.to_numpy(float))]):
        cause = f"the {name} is {wrong.iloc[0][:40]!r}, which is not a number"
        raise InputError(f"{path}, row {wrong.index[0]}: {cause}")
    return numbers


def _is_header(line: str, name: str, rows: list[list[str]]) -> bool:
    """Words with only spaces between them are a header just above rows of as many cells."""
    cells = re.split(r"[,;|\t]", line)
    if len(cells) == 1 and len(rows) > 1 and set(map(len, rows)) == {len(line.split())}:
        cells = line.split()
    return len(cells) > 1 and name in (plain_name(cell, [name]) for cell in cells)
