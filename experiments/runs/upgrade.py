"""Brings the `config.json` of an older format to today's, so that it describes the same run."""

import json
import operator
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxrl.envs import former
from jaxrl.experiments.runs import own_code
from jaxrl.runtime.checkpoint import numbered

Record = dict[str, Any]


def upgraded(record: Record, checkpoint: Path) -> Record:
    """Returns the record as today's version would have written it for the same run."""
    if record["format_version"] > 2 or "settings" not in record:
        return record
    # It was short for a setting that is stored too, and would override a change to that one.
    shared = {name: x for name, x in record["settings"].items() if name != "dropout"}
    rows = record.get("rows") or [{}]
    envs = [str((record | row).get("env")) for row in rows]
    rest = record.get("row_settings") or [{}] * len(rows)
    lacking = [
        {name: x for name, x in _defaults(env).items() if name not in shared | own | row}
        for env, own, row in zip(envs, rest, rows, strict=True)
    ]
    if all(own == lacking[0] for own in lacking):
        shared |= lacking[0]
    else:
        record = record | {"row_settings": list(map(operator.or_, rest, lacking))}

    record = record | {"settings": former.freed(envs[0], shared)}
    for name in ("rows", "row_settings"):
        if record.get(name):
            record[name] = list(map(former.freed, envs, record[name]))
    if (horizon := _horizon_steps(checkpoint)) not in (None, record.get("steps")):
        record["horizon_steps"] = horizon
    return record


def _defaults(env: str) -> Record:
    """A user's own environment may be a Gymnasium one."""
    return former.defaults("gymnasium" if own_code.is_name(env) else env)


def _horizon_steps(checkpoint: Path) -> float | None:
    """Returns the steps first asked for, which only the checkpoint's note used to hold."""
    saves = [save / "_CHECKPOINT_METADATA" for save in numbered(checkpoint, "save").values()]
    for file in (*saves, *numbered(checkpoint, "index", ".json").values()):
        with suppress(OSError, ValueError, LookupError, TypeError):  # opening it names any damage
            stored = json.loads(file.read_bytes())
            return (stored["custom_metadata"] if file in saves else stored)["note"]["horizon_steps"]
    return None
