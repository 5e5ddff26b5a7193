"""`--config FILE`: turns a run's `config.json` back into the words of its command."""

import dataclasses
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from jaxrl.experiments.configs.shared import Command

__all__: list[str] = []


def words(kind: type[Command], record: dict[str, Any], file: Path, typed: list[str]) -> list[str]:
    """Returns the arguments that repeat a record. What is `typed` comes last, and so wins."""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    values = {name: x for name, x in record.items() if name in fields and x is not None}
    settings = _settings(record, set(fields), typed)
    if "rows" in values:
        values["rows"] = file
    if "data_sha256" in record and not Path(record["data"]).exists():
        values["data"] = file.parent / "checkpoint" / "series.csv"  # the run's own copy
    if "data" in record and "data" not in fields:
        settings["env.data"] = values.pop("data", record["data"])

    leading, flags = [], []
    for name, value in values.items():
        flag = f"--{name.replace('_', '-')}"
        items = list(map(str, value if isinstance(value, list) else [value]))
        if Positional in getattr(fields[name].type, "__metadata__", ()):
            leading += items
        elif isinstance(value, bool):
            flags += [flag] * value
        elif name != "set":
            flags += [flag, *items] if isinstance(value, list) else [f"{flag}={value}"]
    if typed and not typed[0].startswith("-"):
        leading = []
    sets = [f"--set={name}={_text(value)}" for name, value in settings.items()]
    own = next((i for i, word in enumerate(typed) if word.startswith("-")), len(typed))
    return [*leading, *typed[:own], *flags, *sets, *typed[own:]]


def _settings(record: dict[str, Any], flags: set[str], typed: list[str]) -> dict[str, Any]:
    """Returns the record's settings, less those that a flag, a sweep's row or the user gives."""
    given = record.get("settings", record.get("set", {}))
    if isinstance(given, list):
        given = dict(text.split("=", 1) for text in given)
    named = (word.removeprefix("--set=").partition("=")[0].lstrip("-") for word in typed)
    taken = {name.replace("-", "_") for name in named}
    taken |= {f"env.{name.removeprefix('train_')}" for name in flags - {"steps", "seed"}}
    taken |= {name for row in record.get("rows", ()) for name in row}
    return {name: value for name, value in given.items() if name not in taken}


def _text(value: Any) -> str:
    return f"[{','.join(map(_text, value))}]" if isinstance(value, list) else str(value)
