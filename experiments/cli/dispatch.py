"""The command line: finds the command, reads its flags, prints its result, picks the exit code.

JAX is imported only once the flags are good, and each command only once it is chosen.
"""

import dataclasses
import itertools
import logging
import os
import pkgutil
import secrets
import sys
import time
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro
from tyro.conf import arg

from jaxrl.errors import InputError, unknown
from jaxrl.experiments import configs
from jaxrl.experiments.cli import repeat, startup
from jaxrl.experiments.commands import Command, File, Training
from jaxrl.experiments.configs import glossary

__all__: list[str] = []

_FUNCTIONS: dict[type[Command], str] = {
    configs.Train: "generic:train",
    configs.Sweep: "sweep:sweep",
    configs.Evaluate: "saved:evaluate",
    configs.RfDesign: "rf:design",
    configs.RfGenerate: "rf:generate",
    configs.RfRefine: "rf:refine",
    configs.RfSimulate: "rf:simulate",
    configs.RfExport: "rf:export",
    configs.MicrogridTrain: "microgrid:train",
    configs.MicrogridEvaluate: "microgrid:evaluate",
    configs.MicrogridPlan: "microgrid:plan",
    configs.MicrogridReplay: "microgrid:replay",
    configs.MazeStudy: "maze:study",
    configs.MazeReplay: "maze:replay",
    configs.MazeGenerate: "maze:generate",
    configs.MarioTrain: "mario:train",
    configs.MarioReplay: "mario:replay",
    configs.Bench: "bench:run",
}
_STAMP = "{stamp}"  # in a new folder's name, until the processes of a cluster can agree on one
COMMANDS = {kind.command(): kind for kind in _FUNCTIONS}
_OWN_FLAGS = [  # those that a call from Python has no use for
    ("quiet", Annotated[bool, arg(aliases=["-q"], help="Show no progress bar.")], False),
    ("debug", Annotated[bool, arg(aliases=["-d"], help="Show an error's traceback.")], False),
    ("deterministic", Annotated[bool, arg(help="Make a GPU repeat a run bit for bit.")], False),
    ("config", Annotated[File, arg(help="A config.json to repeat; other flags win.")], None),
]


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. Returns 0, or 1 if it missed what was asked, or 2 for bad input."""
    for name in ("absl", "jax._src.callback"):  # Orbax and callbacks log what they also raise
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.unraisablehook = _hush_orbax
    whole_process = arguments is None
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        try:
            return _dispatch(arguments, whole_process)
        except KeyboardInterrupt as stop:  # `progress.Interrupted` has a message and a number
            return _fail(str(stop) or "interrupted", 128 + getattr(stop, "number", 2))
        except (InputError, OSError) as error:
            if {"-d", "--debug"} & set(arguments):
                traceback.print_exc()
            return _fail(f"error: {error}", 2 if isinstance(error, InputError) else 1)
        except Exception as error:
            if not _in_cluster():
                raise
            from jaxrl.experiments.runs import cluster

            return _fail(f"error: {cluster.explain(error)}", 1)


def parse(kind: type[Command], arguments: list[str]) -> Command:
    """Returns the config that a command's arguments ask for, with a new folder if none is given."""
    # The checks come after tyro, which would break their messages over the lines of a box.
    unchecked = dataclasses.make_dataclass(
        kind.__name__,
        _OWN_FLAGS,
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
            print(glossary.table(kind.command()), end="")
        raise
    values = {field.name: getattr(flags, field.name) for field in dataclasses.fields(kind)}
    if values["out"] is None and not (values.get("resume") or values.get("tag")):
        values["out"] = Path("runs", f"{kind.command().replace(' ', '-')}-{_STAMP}")
    return kind(**values)


def _dispatch(arguments: list[str], whole_process: bool) -> int:
    arguments = _with_config(arguments)
    if arguments[:1] == ["envs"]:
        return _list_environments(arguments[1:])
    name = _command(arguments)
    if name is None:
        return _list_commands(arguments)
    config = parse(COMMANDS[name], arguments[len(name.split()) :])
    if "--deterministic" in arguments:
        startup.make_deterministic()
    if whole_process:
        startup.prepare(config)
    return _run(config)


def _run(config: Command) -> int:
    import jax

    from jaxrl.experiments.runs import cluster
    from jaxrl.runtime import parallel

    if isinstance(config, Training):
        cluster.join(config)
    if _STAMP in str(config.out):  # a name that no other run has, even in the same second
        day, clock = map(int, time.strftime("%Y%m%d %H%M%S").split())
        stamp = "{}-{:06}-{:04x}".format(*parallel.agree(day, clock, secrets.randbits(16)))
        config = dataclasses.replace(config, out=Path(str(config.out).replace(_STAMP, stamp)))
    result = pkgutil.resolve_name(f"jaxrl.experiments.{_FUNCTIONS[type(config)]}")(config)

    if result.failure:
        _say(f"error: {result.failure}")
    if jax.process_index() == 0:
        _print(_report({**result.summary, "folder": config.out}))
    return 1 if result.failure else 0


def _command(arguments: list[str]) -> str | None:
    return next((name for name in COMMANDS if name.split() == arguments[: len(name.split())]), None)


def _with_config(arguments: list[str]) -> list[str]:
    """Returns the arguments with `--config FILE` replaced by what the file holds."""
    words = [x for a in arguments for x in (a.split("=", 1) if a.startswith("--config=") else [a])]
    if "--config" not in words[:-1] or {"-h", "--help"} & set(words):
        return arguments
    from jaxrl.experiments.runs.folder import read_record

    at = words.index("--config")
    path, typed = Path(words[at + 1]), words[:at] + words[at + 2 :]
    record, name = read_record(path), _command(typed)
    if record["command"] not in COMMANDS or name not in (None, record["command"]):
        raise InputError(f"--config {path} is that of `jaxrl {record['command']}`")
    kind, file = COMMANDS[record["command"]], path / "config.json" if path.is_dir() else path
    typed = typed[len(name.split()) :] if name else typed
    return [*kind.command().split(), *repeat.words(kind, record, file, typed)]


def _list_commands(arguments: list[str]) -> int:
    about = {name: kind.__doc__ for name, kind in COMMANDS.items()}
    about["envs"] = "List the environments."
    words = " ".join(itertools.takewhile(lambda word: not word.startswith("-"), arguments[:2]))
    names = [name for name in about if not words or name.startswith(f"{words} ")]
    if not names:
        raise unknown("command", words, about)
    asked = bool({"-h", "--help"} & set(arguments))
    lines = [f"  jaxrl {name:20}{about[name]}" for name in names]
    text = "\n".join(["usage: jaxrl COMMAND [--help]", "       jaxrl --config FILE", "", *lines])
    print(text, file=sys.stdout if asked else sys.stderr)
    return 0 if asked else 2


def _list_environments(arguments: list[str]) -> int:
    if arguments:
        print("usage: jaxrl envs\n\nList the names that `train` takes. It has no flags.")
        return 0 if arguments[0] in ("-h", "--help") else 2
    import gymnasium

    from jaxrl import envs

    _print([*envs.names(), *(f"gymnasium:{name}" for name in gymnasium.registry)])
    return 0


def _print(lines: Iterable[str]) -> None:
    try:
        print(*lines, sep="\n", flush=True)
    except BrokenPipeError:  # as into `head`, which has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _report(values: dict[str, Any]) -> Iterator[str]:
    """Yields a line for each value, and a table for a list of records."""
    width = max(map(len, values))
    for name, value in values.items():
        if not (isinstance(value, list) and dict in map(type, value)):
            yield f"{name:{width}}  {_show(value)}"
            continue
        rows = [list(value[0]), *([*map(_show, row.values())] for row in value[:40])]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield name
        for row in rows:
            yield "".join(f"  {cell:>{n}}" for cell, n in zip(row, widths, strict=True))
        yield from ["  …"] * (len(value) > 40)


def _show(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_show(x)}" for key, x in value.items())
    if isinstance(value, list):
        return ", ".join([*map(_show, value[:20]), *"…" * (len(value) > 20)])
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or value != value:  # NaN
        return "-"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.5g}"
    return str(value)


def _hush_orbax(event: Any) -> None:
    """Once one of Orbax's reads or writes has failed, the others report to a closed event loop."""
    if "Event loop is closed" not in str(event.exc_value):
        sys.__unraisablehook__(event)


def _in_cluster() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _fail(message: str, code: int) -> int:
    _say(message)
    if _in_cluster():
        sys.stderr.flush()
        os._exit(code)  # a plain exit would wait for the other processes, which may never come
    return code


def _say(message: str) -> None:
    print(f"jaxrl: {message}", file=sys.stderr)
