"""Brings the `config.json` of an older format to today's, so that it describes the same run."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.runtime.checkpoint import numbered

__all__: list[str] = []

Record = dict[str, Any]


class Former(NamedTuple):
    """What a setting was in the runs that do not store it, before its default changed."""

    last_format: int
    name: str
    value: Any
    applies: Callable[[Record], bool]  # given the record, with any row of a sweep over it


FORMER: list[Former] = []


def upgraded(record: Record, checkpoint: Path) -> Record:
    """Returns the record as today's version would have written it for the same run."""
    if "settings" not in record:
        return record
    for former in FORMER:
        if record["format_version"] <= former.last_format:
            record = _with_former(record, former)
    if record["format_version"] <= 2:
        # It was short for a setting that is stored too, and would override a change to that one.
        settings = {name: x for name, x in record["settings"].items() if name != "dropout"}
        record = record | {"settings": settings}
        if (horizon := _horizon_steps(checkpoint)) not in (None, record.get("steps")):
            record["horizon_steps"] = horizon
    return record


def _with_former(record: Record, former: Former) -> Record:
    """Gives the setting to each run that lacks it."""
    rows, added = record.get("rows") or [{}], {former.name: former.value}
    rest = record.get("row_settings") or [{}] * len(rows)
    lacking = [
        former.applies(record | row) and former.name not in record["settings"] | own | row
        for row, own in zip(rows, rest, strict=True)
    ]
    if all(lacking):
        return record | {"settings": record["settings"] | added}
    if not any(lacking):
        return record
    rest = [own | added if lacks else own for own, lacks in zip(rest, lacking, strict=True)]
    return record | {"row_settings": rest}


def _horizon_steps(checkpoint: Path) -> float | None:
    """Returns the steps first asked for, which only the checkpoint's note used to hold."""
    saves = [save / "_CHECKPOINT_METADATA" for save in numbered(checkpoint, "save").values()]
    for file in (*saves, *numbered(checkpoint, "index", ".json").values()):
        with suppress(OSError, ValueError, LookupError, TypeError):  # opening it names any damage
            stored = json.loads(file.read_bytes())
            return (stored["custom_metadata"] if file in saves else stored)["note"]["horizon_steps"]
    return None
