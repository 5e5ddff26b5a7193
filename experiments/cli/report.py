"""Prints a command's summary."""

import io
import os
import re
import sys
from collections.abc import Iterable
from typing import Any

MAX_ROWS, MAX_ITEMS = 40, 20
# What moves a terminal's cursor, begins one of its commands, or turns the direction of its text.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """Returns text, which may come from a stranger's file, with control characters spelt out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def show(summary: dict[str, Any]) -> None:
    """Prints a line for each value, and a table for a list of records."""
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(file=(text := io.StringIO()), width=10_000, markup=False, emoji=False)
    summary = {harmless(name): x for name, x in summary.items()}
    for name, value in summary.items():
        if not (isinstance(value, list) and dict in map(type, value)):
            console.out(name.ljust(max(map(len, summary)) + 1), _text(value))
            continue
        headers = _headers(value)
        table = Table(*(Column(harmless(header), justify="right") for header in headers), box=None)
        for row in value[:MAX_ROWS]:
            table.add_row(*(_text(row.get(header, "")) for header in headers))
        if len(value) > MAX_ROWS:
            table.add_row("…")
        console.print(name, table)
    write(line.rstrip() for line in text.getvalue().splitlines())


def write(lines: Iterable[str]) -> None:
    try:
        print(*lines, sep="\n", flush=True)
    except BrokenPipeError:  # as into `head`, which has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _headers(rows: list[dict[str, Any]]) -> list[str]:
    """Returns all the rows' keys. One that the first row lacks follows its own row's last."""
    headers: list[str] = []
    for row in rows[:MAX_ROWS]:
        place = 0
        for key in row:
            if key not in headers:
                headers.insert(place, key)
            place = headers.index(key) + 1
    return headers


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{harmless(str(key))} {_text(x)}" for key, x in value.items())
    if isinstance(value, list):
        return ", ".join(
            map(_text, value if len(value) <= MAX_ITEMS else [*value[:MAX_ITEMS], "…"])
        )
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or value != value:  # NaN
        return "-"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.5g}"
    return harmless(str(value))
