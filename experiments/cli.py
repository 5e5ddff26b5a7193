"""The command line: finds the command, reads its flags, prints its result, picks the exit code."""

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
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import tyro

from jaxrl import parallel
from jaxrl.experiments import cluster, configs
from jaxrl.experiments.configs.shared import Command, Training
from jaxrl.experiments.progress import Interrupted
from jaxrl.utils import InputError, unknown

__all__ = ["main"]

# Each function is imported only once it is chosen, as importing gymnax starts JAX's backend.
COMMANDS: dict[str, tuple[type[Command], str]] = {
    "train": (configs.Train, "generic:train"),
    "sweep": (configs.Sweep, "sweep:sweep"),
    "evaluate": (configs.Evaluate, "saved:evaluate"),
    "rf design": (configs.RfDesign, "rf:design"),
    "rf generate": (configs.RfGenerate, "rf:generate"),
    "rf refine": (configs.RfRefine, "rf:refine"),
    "rf simulate": (configs.RfSimulate, "rf:simulate"),
    "rf export": (configs.RfExport, "rf:export"),
    "microgrid train": (configs.MicrogridTrain, "microgrid:train"),
    "microgrid evaluate": (configs.MicrogridEvaluate, "microgrid:evaluate"),
    "microgrid plan": (configs.MicrogridPlan, "microgrid:plan"),
    "microgrid replay": (configs.MicrogridReplay, "microgrid:replay"),
    "maze study": (configs.MazeStudy, "maze:study"),
    "maze replay": (configs.MazeReplay, "maze:replay"),
    "maze generate": (configs.MazeGenerate, "maze:generate"),
    "mario train": (configs.MarioTrain, "mario:train"),
    "mario replay": (configs.MarioReplay, "mario:replay"),
    "bench train": (configs.BenchTrain, "bench:train"),
    "bench sweep": (configs.BenchSweep, "bench:sweep"),
    "bench bloch": (configs.BenchBloch, "bench:bloch"),
    "bench microgrid": (configs.BenchMicrogrid, "bench:microgrid"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. Returns 0, or 1 if it missed what was asked, or 2 for bad input."""
    for name in ("absl", "jax._src.callback"):  # Orbax and callbacks log what they also raise
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.unraisablehook = _hush_orbax
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        try:
            return _run(arguments)
        except Interrupted as stop:
            _say(f"{stop} and saved; to go on, repeat the command with --resume --out {stop.out}")
            return 128 + stop.number
        except KeyboardInterrupt:
            return _fail("interrupted", 130)
        except (InputError, OSError) as error:
            if {"-d", "--debug"} & set(arguments):
                traceback.print_exc()
            return _fail(f"error: {error}", 2 if isinstance(error, InputError) else 1)
        except Exception as error:
            if not jax.distributed.is_initialized():
                raise
            return _fail(f"error: {cluster.explain(error)}", 1)


def _hush_orbax(event: Any) -> None:
    """Once one of Orbax's reads or writes has failed, the others report to a closed event loop."""
    if "Event loop is closed" not in str(event.exc_value):
        sys.__unraisablehook__(event)


def _fail(message: str, code: int) -> int:
    _say(message)
    if jax.distributed.is_initialized():
        sys.stderr.flush()
        os._exit(code)  # a plain exit would wait for the other processes, which may never come
    return code


def _run(arguments: list[str]) -> int:
    name = next((n for n in COMMANDS if n.split() == arguments[: len(n.split())]), None)
    if name is None:
        return _list_commands(arguments)
    kind, function = COMMANDS[name]
    # The checks come after tyro, which would break their messages over the lines of a box.
    unchecked = type(kind.__name__, (kind,), {"__post_init__": lambda self: None})
    flags: Command = tyro.cli(
        unchecked,
        description=kind.__doc__,
        args=arguments[len(name.split()) :],
        prog=f"jaxrl {name}",
        config=(tyro.conf.FlagCreatePairsOff,),
    )
    config = kind(**vars(flags))
    if isinstance(config, Training):
        cluster.join(config)
    config = dataclasses.replace(config, out=config.out or _new_folder(name))
    result = pkgutil.resolve_name(f"jaxrl.experiments.{function}")(config)

    if jax.process_index() == 0:
        _report({**result.summary, "folder": config.out})
    if result.failure:
        _say(f"error: {result.failure}")
    return 1 if result.failure else 0


def _list_commands(arguments: list[str]) -> int:
    words = " ".join(itertools.takewhile(lambda word: not word.startswith("-"), arguments[:2]))
    names = [name for name in COMMANDS if not words or name.startswith(f"{words} ")]
    if not names:
        raise unknown("command", words, COMMANDS)
    asked = bool({"-h", "--help"} & set(arguments))
    lines = [f"  jaxrl {name:20}{COMMANDS[name][0].__doc__}" for name in names]
    text = "\n".join(["usage: jaxrl COMMAND [--help]", "", *lines])
    print(text, file=sys.stdout if asked else sys.stderr)
    return 0 if asked else 2


def _new_folder(command: str) -> Path:
    """Returns a name that no other run has, even one begun in the same second."""
    day, clock = map(int, time.strftime("%Y%m%d %H%M%S").split())
    day, clock, token = parallel.agree(day, clock, secrets.randbits(16))
    return Path("runs", f"{command.replace(' ', '-')}-{day}-{clock:06}-{token:04x}")


def _report(values: dict[str, Any]) -> None:
    width = max(map(len, values))
    for name, value in values.items():
        lines = value if isinstance(value, list) and dict in map(type, value) else [value]
        for number, line in enumerate([*lines[:15], "…"] if len(lines) > 15 else lines):
            print(f"{'' if number else name:{width}}  {_show(line)}")


def _show(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_show(x)}" for key, x in value.items())
    if isinstance(value, list):
        return ", ".join([*map(_show, value[:20]), *"…" * (len(value) > 20)])
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.6g}"
    return str(value)


def _say(message: str) -> None:
    print(f"jaxrl: {message}", file=sys.stderr)
