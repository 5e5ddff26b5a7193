"""A run's `config.json`: how it is read, and compared with the command at hand."""

import dataclasses
import hashlib
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.envs.files.text import read_json
from jaxrl.errors import InputError
from jaxrl.experiments.commands import Command
from jaxrl.experiments.flags import CHOSEN
from jaxrl.experiments.runs import own_code
from jaxrl.experiments.runs.upgrade import Record, upgraded
from jaxrl.runtime.checkpoint import CHECKSUMS, numbered

FORMAT = 3
CHECKPOINT, BEST, EVALUATIONS = "checkpoint", "best", "evaluations.csv"
# Keys that describe a run, and that no flag gives.
DESCRIPTIVE = (
    *("format_version", "command", "horizon_steps"),
    *("versions", "devices", "deterministic", "inputs", "resumed"),
)

Row = dict[str, Any]  # the settings in which some runs of a sweep differ from the others


def read_record(path: str | os.PathLike) -> Record:
    """Returns a run's `config.json`, given that file or its folder, in today's format."""
    file = Path(path) if Path(path).is_file() else Path(path) / "config.json"
    if not file.is_file():
        raise InputError(f"{path} is not a run's folder: it has no config.json")
    record = read_json(file)
    optional: Record = {"settings": {}, "rows": [], "row_settings": [], "inputs": {}}
    optional |= {"resumed": [], "horizon_steps": 0.0}
    types = {"format_version": int, "command": str} | {k: type(x) for k, x in optional.items()}
    known = optional | record if isinstance(record, dict) else {}
    if not all(isinstance(known.get(name), kind) for name, kind in types.items()):
        raise InputError(f"{file} was not written by jaxrl")
    if (version := record["format_version"]) > FORMAT:
        raise InputError(
            f"{file} has format {version}, and this jaxrl reads up to {FORMAT}; upgrade it"
        )
    rows, rest = known["rows"], known["row_settings"]
    if not all(isinstance(x, dict) for x in (*rows, *rest)) or len(rest) not in (0, len(rows)):
        raise InputError(f"{file} was not written by jaxrl")
    return upgraded(record, file.parent / CHECKPOINT) | {"format_version": FORMAT}


def resumed(config: Command) -> Record | None:
    """Returns the record of any run that the config is to go on with."""
    return record_in(config.out, config.command()) if getattr(config, "resume", False) else None


def record_in(out: Path | None, command: str) -> Record | None:
    """Returns the record of any run in a folder that `command` is to resume."""
    if out is None or not Path(out, "config.json").is_file():
        return None
    if (record := read_record(out))["command"] != command:
        raise InputError(f"--resume {out}: it holds a run of `jaxrl {record['command']}`")
    return record


def last_checkpoint(out: Path | None) -> int | None:
    """Returns the number of a folder's last checkpoint: a run's save, or an archive's index."""
    path = None if out is None else Path(out, CHECKPOINT)
    return max([*numbered(path, "save"), *numbered(path, "index", ".json")], default=None)


def source(given: str | os.PathLike) -> tuple[Path, bool]:
    """Returns the folder of the run that --from names, and whether its best weights are meant."""
    path = Path(given)
    best = path.name == BEST and not (path / "config.json").exists()
    return path.parent if best else path, best


def refuse_search(path: Path, record: Record) -> None:
    """Says where its agents are, if a folder that should hold one holds a search."""
    if record["command"] == "tune":
        raise InputError(f"{path} holds a search; its winner's runs are a sweep in its fresh-N")


def of_row(record: Record, row: Mapping[str, Any]) -> Record:
    """Returns the record of a single run, for a row of a sweep's."""
    own = {"env": row["env"]} if "env" in row else {}
    if method := row.get("agent") or row.get("algo"):
        is_ours = isinstance(method, str) and not own_code.is_name(method)
        own |= {"algo": method, "agent": None} if is_ours else {"agent": method}
    settings = record["settings"] | {name: x for name, x in row.items() if name not in CHOSEN}
    return record | own | {"settings": settings}


def of_run(record: Record, run: int) -> Record:
    """Returns that of one run of a stored sweep, with all its settings."""
    row, seed = divmod(run, record["seeds"])
    rest = record["row_settings"][row] if record.get("row_settings") else {}
    return of_row(record, rest | record["rows"][row]) | {"seed": record["seed"] + seed}


def data_copy(run_dir: Path, record: Record) -> Path | None:
    """Returns the run's own copy of the table that its environment read, if it has one."""
    copies = (run_dir / CHECKPOINT).glob("*.csv")
    return min(copies, default=None) if "data_sha256" in record else None


def fingerprints(config: Command) -> dict[str, str]:
    """Returns a hash of each file or folder of tables that the config names, and of any --from."""
    named = [x for name, x in config.settings().items() if name.startswith("env.")]
    for value in (getattr(config, name) for name in config.inputs):
        named += value if isinstance(value, list | tuple) else [value]
    named += map(own_code.file_of, config.code())
    paths = (x for x in named if isinstance(x, str | os.PathLike) and os.path.exists(x))
    found = {str(path): _fingerprint(Path(path)) for path in paths}
    if (start := getattr(config, "from_", None)) and os.path.exists(start):
        folder, best = source(start)
        found[str(start)] = _weights_fingerprint(folder / (BEST if best else CHECKPOINT))
    return found


def warn_of_changes(record: Record, config: Command) -> None:
    """Warns of each file that `config` reads, and that has changed since `record` was written."""
    for path, digest in fingerprints(config).items():
        _warn_unless(record.get("inputs", {}).get(path), digest, path)


def warn_if_changed(record: Record, then: str, now: str) -> None:
    """Warns if the file `now` is not the one that the run read as `then`."""
    _warn_unless(record.get("inputs", {}).get(then), _fingerprint(Path(now).expanduser()), now)


def _warn_unless(stored: str | None, digest: str, path: str) -> None:
    if stored and stored != digest:
        warnings.warn(f"{path} has changed since the run was begun", stacklevel=1)


def difference(old: Record, new: Record, config: Command) -> str | None:
    """Returns the first thing that has changed since a run began, other than how long it is.

    A flag or setting that the stored run lacks is newer than it, and counts as at its default.
    Files count by their content, so they may have moved.
    """
    if old["command"] != new["command"]:
        return f"it holds a run of `jaxrl {old['command']}`"
    ignored = {*DESCRIPTIVE, *config.inputs, *config.extending, "settings", "row_settings", "data"}
    flags = _flags_at_defaults(config, new) | old, new
    runs = zip(_each_rows_settings(old), _each_rows_settings(new), strict=False)
    for was, now in (flags, *((_at_defaults(config, now) | was, now) for was, now in runs)):
        # A sweep's shared settings may include some that one of its agents lacks.
        for name in now if "rows" in old and now is not new else now | was:
            if name in ignored or was.get(name) == now.get(name):
                continue
            if name == "data_sha256" and name in was:
                given = now.get("data", "the built-in")
                return f"its data has other numbers than {given}; {_use_copy(config, old)}"
            before = repr(was[name]) if name in was else "not set"
            return (
                f"{name} was {before}, and is {now.get(name)!r} here; give it as it was, or begin "
                "a new run"
            )
    return None


def _each_rows_settings(record: Record) -> list[Record]:
    rest = record.get("row_settings") or [{}] * len(record.get("rows") or [{}])
    return [record.get("settings", {}) | own for own in rest]


def refuse_lost_data(config: Command) -> None:
    """Says where its copy is, if the data of a run that is to be resumed has gone."""
    given = getattr(config, "data", None) or config.settings().get("env.data")
    is_lost = isinstance(given, str | os.PathLike) and not os.path.exists(given)
    if is_lost and "data_sha256" in (old := resumed(config) or {}):
        raise InputError(f"{given} is no longer there; {_use_copy(config, old)}")


def _use_copy(config: Command, record: Record) -> str:
    return f"to go on, give the run's own copy, {data_copy(Path(config.out or ''), record)}"


def _flags_at_defaults(config: Command, record: Record) -> Record:
    fields = [x for x in dataclasses.fields(config) if x.name in record]
    return {x.name: record[x.name] for x in fields if getattr(config, x.name) == x.default}


def _at_defaults(config: Command, settings: Record) -> Record:
    """Returns those of the settings that the command leaves at their defaults."""
    asked = config.settings()
    listed = config.listed() if asked else {}
    return {k: x for k, x in settings.items() if k not in asked or listed.get(k, [])[:1] == [x]}


def _weights_fingerprint(folder: Path) -> str:
    """Hashes what tells a checkpoint's saves apart, which is far less than their arrays."""
    files = sorted([*folder.rglob(CHECKSUMS), *folder.rglob("_CHECKPOINT_METADATA")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _fingerprint(path: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if file.is_file() and (file == path or file.suffix.lower() in (".csv", ".xlsx", ".npz")):
            with file.open("rb") as opened:
                digest.update(hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()
