"""How much of a log a checkpoint counts on, and how those rows are found again."""

import codecs
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from jaxrl.errors import InputError

Mark = Mapping[str, int]  # the number of the log's `lines`
END = os.linesep.encode()


def read_lines(path: Path) -> list[bytes]:
    """Returns a log's lines, however the file has been saved since it was written."""
    data = path.read_bytes() if path.exists() else b""
    lines = [line for line in data.removeprefix(codecs.BOM_UTF8).splitlines() if line.strip()]
    if lines and b"," not in lines[0]:
        raise InputError(
            f"{path} no longer has commas between its columns; save it with commas, or move it "
            "away to go on without its rows"
        )
    return lines


def kept_lines(path: Path, mark: Mark) -> list[bytes]:
    """Returns the lines that a checkpoint counts on."""
    lines = read_lines(path)[: mark["lines"]]
    if lines and lines[-1].count(b",") < lines[0].count(b","):  # it was cut in mid-row
        lines.pop()
    if len(lines) < mark["lines"]:
        warnings.warn(f"{path} has lost rows, so the run goes on without them", stacklevel=1)
    return lines
