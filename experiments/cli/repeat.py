"""`--config FILE`: the config that repeats a run, with what is typed in place of what it held."""

import dataclasses
from pathlib import Path
from typing import Any

from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command
from jaxrl.experiments.flags import CHOSEN, assignments, schedules
from jaxrl.experiments.runs import own_code
from jaxrl.experiments.runs.record import DESCRIPTIVE, Record, data_copy

__all__: list[str] = []


def values(kind: type[Command], record: Record, file: Path, typed: dict[str, Any]) -> Record:
    """Returns the fields of the config."""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    # The recorded settings would override the defaults that such a flag chooses, in silence.
    if shaping := [name for name in kind.shaping if name in typed]:
        raise InputError(
            f"--{shaping[0].replace('_', '-')} would change the settings that --config holds; "
            "use --set, or give the whole command"
        )
    known = {*fields, *DESCRIPTIVE, *kind.noted, "settings", "data", "data_sha256"} - {"grid"}
    if stray := sorted(record.keys() - known):
        raise InputError(
            f"{file}: {stray[0]} is no flag of `jaxrl {kind.command()}`, nor a setting"
        )
    outdated = {kind.rivals.get(name) for name in typed}
    found = {k: x for k, x in record.items() if k in fields.keys() - outdated and x is not None}

    given = {*kind.reserved, *(name for row in record.get("rows", ()) for name in row)}
    settings = assignments("--set", record.get("settings") or record.get("set") or ())
    settings = {name: x for name, x in settings.items() if name not in given}
    for name in {"num_envs"} & typed.keys() | schedules(typed.get("schedule", ())).keys():
        settings.pop(name, None)
    if data := data_copy(file.parent, record) or record.get("data"):  # the user's may have changed
        if "data" in fields:
            found["data"] = data
        else:
            settings["env.data"] = str(data)
    found |= typed
    if "set" in fields:
        found["set"] = settings | assignments("--set", typed.get("set", ()))
    _refuse_code(found, file, typed)
    needed = (name for name, field in fields.items() if field.default is dataclasses.MISSING)
    if missing := [name for name in needed if name not in found]:
        raise InputError(f"{file} lacks {missing[0]}")
    return found


def _refuse_code(found: Record, file: Path, typed: dict[str, Any]) -> None:
    """Refuses the user's own code, unless it was typed again."""
    for part in (found, *(found.get("rows") or ()), found.get("set") or {}):
        for name, value in part.items():
            if name in CHOSEN:
                is_code = own_code.is_name(value) or own_code.imports_from(file.parent, value)
            else:
                is_code = str(value).startswith(own_code.FROM_PYTHON)
            if is_code and value not in typed.values():
                raise own_code.not_run(name, value, value if name == "env" else f"--agent {value}")
