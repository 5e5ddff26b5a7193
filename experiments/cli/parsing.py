"""Reads a command's flags into its config."""

import dataclasses
import warnings
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import tyro
from tyro.conf import arg

from jaxrl.errors import InputError
from jaxrl.experiments.cli import listing
from jaxrl.experiments.commands import Command
from jaxrl.experiments.flags import File
from jaxrl.experiments.registry import COMMANDS

NEW_FOLDER = Path("runs", "{new}")  # stands for a name until a cluster's processes can agree on one
OWN_FLAGS = [  # those that a call from Python has no use for
    ("quiet", Annotated[bool, arg(aliases=["-q"], help="Show no progress bar.")], False),
    ("debug", Annotated[bool, arg(aliases=["-d"], help="Show an error's traceback.")], False),
    ("deterministic", Annotated[bool, arg(help="Make a GPU repeat a run bit for bit.")], False),
    ("config", Annotated[File, arg(help="A config.json to repeat; other flags win.")], None),
]


def take_config(arguments: list[str]) -> tuple[Path | None, list[str]]:
    """Returns the file of any --config, and the other arguments."""
    words = [x for a in arguments for x in (a.split("=", 1) if a.startswith("--config=") else [a])]
    if "--config" not in words[:-1] or {"-h", "--help"} & set(words):
        return None, arguments
    at = words.index("--config")
    path = Path(words[at + 1])
    return path / "config.json" if path.is_dir() else path, words[:at] + words[at + 2 :]


def parse(kind: Any, arguments: list[str], file: Path | None = None) -> tuple[Command, bool]:
    """Returns the config that the arguments ask for, and whether it is to be deterministic.

    With the `file` of a run they are changes to that run, and its command need not be given.
    --resume and --from likewise take from their run the flags that were not typed.
    """
    if file is None:
        flags = _read(kind, arguments, OWN_FLAGS)
        if not (flags.get("resume") or flags.get("from_")):
            return _config(kind, flags), flags["deterministic"]
    from jaxrl.experiments.cli import repeat
    from jaxrl.experiments.runs import record as records

    if file is not None:
        record, values = records.read_record(file), repeat.repeated
        if record["command"] not in COMMANDS or kind not in (None, COMMANDS[record["command"]]):
            raise InputError(f"--config {file} is that of `jaxrl {record['command']}`")
        kind = COMMANDS[record["command"]]
    elif flags.get("resume") and (stored := records.record_in(_out(kind, flags), kind.command())):
        record, file, values = stored, _out(kind, flags) / "config.json", repeat.resumed
    elif flags.get("from_") and (folder := records.source(flags["from_"])[0]).is_dir():
        file, values = folder / "config.json", repeat.started
        record = records.read_record(folder) | {"deterministic": False}
    else:
        return _config(kind, flags), flags["deterministic"]

    typed = _typed(kind, arguments)
    try:
        config = _config(kind, {"quiet": False} | values(kind, record, file, typed))
    except (AttributeError, TypeError) as error:
        raise InputError(f"{file} holds a value of the wrong kind ({error})") from error
    if values is repeat.repeated:
        records.warn_of_changes(record, config)
    return config, bool(typed.get("deterministic") or record.get("deterministic"))


def _typed(kind: type[Command], arguments: list[str]) -> dict[str, Any]:
    """Returns only the flags that the arguments give."""
    optional = [_optional(x) for x in dataclasses.fields(kind) if x.name != "quiet"]
    with warnings.catch_warnings(action="ignore"):  # tyro doubts a default that its flag can't give
        flags = _read(kind, arguments, [*optional, *OWN_FLAGS])
    return {name: x for name, x in flags.items() if not (x is None or x is False or x in ([], ()))}


def _config(kind: type[Command], flags: dict[str, Any]) -> Command:
    values = {x.name: flags[x.name] for x in dataclasses.fields(kind) if x.name in flags}
    if not any(values.get(name) for name in ("out", "resume", "tag")):
        values["out"] = NEW_FOLDER
    return kind(**values)


def _out(kind: type[Command], flags: dict[str, Any]) -> Path:
    """Returns the folder. If it is typed, the other flags need not be complete."""
    return Path(flags["out"] or _config(kind, flags).out or "")


def _optional(field: dataclasses.Field) -> tuple[str, Any, Any]:
    """Returns a field whose default says that it was not typed."""
    base, *notes = get_args(field.type) if get_origin(field.type) is Annotated else (field.type,)
    if base is bool:
        return field.name, bool, False
    return field.name, Annotated[(base | None, *notes, "optional")], None


def _read(kind: type[Command], arguments: list[str], fields: list[Any]) -> dict[str, Any]:
    # The checks come after tyro, which would break their messages over the lines of a box.
    unchecked = dataclasses.make_dataclass(
        kind.__name__,
        fields,
        bases=(kind,),
        namespace={"__post_init__": lambda self: None},
        frozen=True,
        kw_only=True,
    )
    try:
        flags: Any = tyro.cli(
            unchecked,
            description=kind.__doc__,
            args=arguments,
            prog=f"jaxrl {kind.command()}",
            config=(tyro.conf.FlagCreatePairsOff,),
        )
    except SystemExit as stop:
        if not stop.code:
            print(listing.table(kind), end="")
        raise
    return vars(flags)
