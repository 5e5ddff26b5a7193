"""`--config FILE`: turns a run's `config.json` back into the words of its command."""

import dataclasses
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command

__all__: list[str] = []

# These flags choose other defaults, which the recorded settings would override in silence.
_SHAPING = {
    *("algo", "preset", "curiosity", "no_curiosity", "recurrent", "network", "observation"),
    *("reward", "grid", "rows"),
}
_RIVALS = {"steps": "max", "test_days": "train_days"}  # typing the first outdates the second
_DESCRIPTIVE = {
    *("format_version", "command", "versions", "devices", "settings", "env", "data"),
    *("data_sha256", "layouts", "definition", "deterministic"),
}


def words(kind: type[Command], record: dict[str, Any], file: Path, typed: list[str]) -> list[str]:
    """Returns the arguments that repeat a record. What is `typed` comes last, and so wins."""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    given = {word.partition("=")[0][2:].replace("-", "_") for word in typed if word[:2] == "--"}
    for name in sorted(given & _SHAPING):
        raise InputError(
            f"--{name.replace('_', '-')} would change the settings that --config holds; "
            "use --set, or give the whole command"
        )
    for name in sorted(record.keys() - fields.keys() - _DESCRIPTIVE):
        raise InputError(f"{file}: {name} is no flag of `jaxrl {kind.command()}`, nor in settings")
    outdated = given | {_RIVALS.get(name) for name in given}
    values = {k: x for k, x in record.items() if k in fields.keys() - outdated and x is not None}
    settings = _settings(record, set(fields), typed)
    if "rows" in values:
        values["rows"] = file
    if (copy := file.parent / "checkpoint" / "series.csv").exists():
        values["data"] = copy  # the user's file may have changed since
    if "data" in record and "data" not in fields:
        settings["env.data"] = values.pop("data", record["data"])

    leading, flags = [], ["--deterministic"] if record.get("deterministic") else []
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
