"""How much of a log a checkpoint counts on, and how those rows are found again."""

import codecs
import itertools
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from jaxrl.errors import InputError

Mark = Mapping[str, int] | int  # the log's `lines`; or its bytes, as before format 3
END = os.linesep.encode()


def kept_lines(path: Path, mark: Mark) -> list[bytes]:
    """Returns the lines that a checkpoint counts on, however the file has been saved since."""
    data = path.read_bytes() if path.exists() else b""
    lines = [line for line in data.removeprefix(codecs.BOM_UTF8).splitlines() if line.strip()]
    if lines and b"," not in lines[0]:
        raise InputError(
            f"{path} no longer has commas between its columns; save it with commas, or move it "
            "away to go on without its rows"
        )
    if isinstance(mark, int):
        ends = list(itertools.accumulate(len(line) + len(END) for line in lines))
        count = sum(end <= mark for end in ends) + (max([len(data), *ends[-1:]]) < mark)
    else:
        count = mark["lines"]
    lines = lines[:count]
    if lines and lines[-1].count(b",") < lines[0].count(b","):  # it was cut in mid-row
        lines.pop()
    if len(lines) < count:
        warnings.warn(f"{path} has lost rows, so the run goes on without them", stacklevel=1)
    return lines
