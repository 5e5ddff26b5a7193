"""Reads users' files as bytes, text or JSON, up to a size limit."""

import io
import json
import os
import warnings
import zipfile
from pathlib import Path
from typing import Any

from jaxrl.errors import InputError

MAX_BYTES = 32 * 2**20  # a century of hours
# By preference. The library's own choice is made for prose, and takes some UTF-8 for cp1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_bytes(path: str | os.PathLike) -> bytes:
    """Returns a file's content, unless it is past the size limit."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: the file is larger than the limit of {MAX_BYTES >> 20} MB")
    return data


def read_text(path: str | os.PathLike) -> str:
    """Returns a file's text, in the encodings that editors and Excel save."""
    from charset_normalizer import from_bytes

    if not (found := from_bytes(read_bytes(path), cp_isolation=_ENCODINGS, threshold=99)):
        raise InputError(f"{path}: it is not text in UTF-8, UTF-16 or Windows-1252")
    return str(min(found, key=lambda match: _ENCODINGS.index(match.encoding)))


def read_sheet(path: str | os.PathLike) -> str:
    """Returns a text file, or the first sheet of a workbook as a CSV file would hold it."""
    if (suffix := Path(path).suffix.lower()) in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: this kind of workbook is not read; save it as .xlsx or .csv")
    if suffix not in (".xlsx", ".xlsm"):
        return read_text(path)
    import pandas as pd

    file = io.BytesIO(read_bytes(path))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
            raise ValueError(f"unpacked, it is larger than the limit of {MAX_BYTES >> 20} MB")
        book = pd.ExcelFile(file, "openpyxl")
        sheet = pd.read_excel(book, header=None, dtype=object, na_filter=False)
    except Exception as error:  # a damaged workbook raises many kinds
        raise InputError(f"{path}: cannot read the workbook: {error}") from error
    if len(book.sheet_names) > 1:
        warnings.warn(f"{path}: read only its first sheet, {book.sheet_names[0]!r}", stacklevel=2)
    return sheet.to_csv(header=False, index=False)


def read_json(path: str | os.PathLike) -> Any:
    """Returns a JSON file's value."""
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON ({error})") from error
