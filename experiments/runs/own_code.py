"""A user's own agents and environments: FILE.py:NAME, gymnasium:MODULE:NAME, or Python objects.

Only `resolve` makes code of a name, and it gets only what the user gave. A name that was read from
a stored file stays text, which nothing can make an agent or an environment of.
"""

import dataclasses
import functools
import os
import re
import sys
import traceback
import zlib
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxrl.envs.suites import SUITES
from jaxrl.errors import InputError, unknown

FROM_PYTHON = "python:"  # begins the stored name of what was given as an object
_IN_FILE = re.compile(r"(?s)(.+\.py)(?::(\w*))?")
_IN_MODULE = re.compile(r"(?is)gymnasium:.*:.*")  # Gymnasium imports what is between the colons


@dataclasses.dataclass(frozen=True)
class Code:
    """An object of the user's, and the name under which it is stored."""

    name: str
    value: Any = dataclasses.field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.name


def is_name(value: object) -> bool:
    """Returns whether a value is text that names code."""
    return isinstance(value, str) and bool(
        value.startswith(FROM_PYTHON) or _IN_FILE.fullmatch(value) or _IN_MODULE.fullmatch(value)
    )


def file_of(value: object) -> str | None:
    match = _IN_FILE.fullmatch(value) if isinstance(value, str) else None
    return match[1] if match else None


def short(value: object) -> str:
    """Returns a name without its file."""
    return name.rpartition(":")[2] if is_name(name := str(value)) else name


def resolve(given: Any) -> Any:
    """Returns an object, or what a file defines, as `Code`. Any other name is returned as it is."""
    if given is None or isinstance(given, Code):
        return given
    if not isinstance(given, str):
        named = getattr(given, "func", given[0] if isinstance(given, tuple) else given)
        return Code(FROM_PYTHON + getattr(named, "__name__", type(named).__name__), given)
    if _IN_MODULE.fullmatch(given):
        return Code(given, sys.intern(given))  # so that equal names are one object
    if not (match := _IN_FILE.fullmatch(given)):
        stem, colon, name = given.partition(":")
        if colon and stem.lower() not in SUITES and os.path.isfile(f"{stem}.py"):
            raise InputError(f"{given}: name the file in full, as {stem}.py:{name}")
        return given
    path, name = Path(match[1]).expanduser(), match[2]
    if not path.is_file():
        raise InputError(f"{given}: there is no file {path}")
    found = vars(module := _run(path.resolve(), path.read_bytes()))
    if name in found:
        return Code(given, found[name])
    own = [k for k, x in found.items() if getattr(x, "__module__", "") == module.__name__]
    if not own:
        raise InputError(f"{path} defines no function or class")
    if name:
        raise unknown(f"name in {path}", name, own)
    raise InputError(f"say what to take from {path}, as in {path}:{own[-1]}")


def resolve_all(given: Iterable[object]) -> list:
    """Resolves each. Different objects of one name are numbered, so that runs can be told apart."""
    found = []
    seen: dict[str, dict[int, int]] = {}
    for code in map(resolve, given):
        if isinstance(code, Code):
            same = seen.setdefault(code.name, {})
            number = same.setdefault(id(code.value), len(same) + 1)
            code = code if number == 1 else Code(f"{code.name}#{number}", code.value)
        found.append(code)
    return found


def not_run(kind: str, name: str, remedy: str) -> InputError:
    """Returns the error for code that only a stored file names."""
    if name.startswith(FROM_PYTHON):
        return InputError(
            f"the run's {kind}, {short(name)}, was a Python object; give it again, as `agent=` or "
            "`env=`"
        )
    return InputError(
        f"the run's {kind} is {name}, which is never run unless you name it again. If you trust "
        f"it, add {remedy}"
    )


@functools.cache
def _run(path: Path, source: bytes) -> ModuleType:
    """Runs a file once. As a script can, it may import the files beside it."""
    module = ModuleType(f"{path.stem}_{zlib.crc32(bytes(path) + source):08x}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise failed(str(path), error) from error
    return module


def failed(name: str, error: Exception) -> InputError:
    """Returns an error of the user's code as one line, with its place."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [x for x in frames if x.filename == frames[0].filename]
    place = f"{own[-1].filename}, line {own[-1].lineno}" if own else name
    return InputError(f"{place}: {type(error).__name__}: {error}")
