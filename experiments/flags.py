"""The kinds of flags, and the reading of NAME=VALUE. It needs no JAX."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import Positional, UseAppendAction, arg

from jaxrl.errors import InputError

CHOSEN = ("env", "algo", "agent")  # the flags that may be code, and that a sweep may vary

# From Python a dict, and from the command line a flag that may be repeated.
Assignments = Annotated[
    Mapping[str, Any] | Sequence[str],
    arg(metavar="NAME=VALUE", constructor=Annotated[list[str], UseAppendAction]),
]
Folder = Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")]
File = Annotated[Path | None, arg(metavar="FILE", help_behavior_hint="")]
Count = Annotated[int | None, arg(metavar="INT", help_behavior_hint="")]
Number = Annotated[float | None, arg(metavar="FLOAT", help_behavior_hint="")]
Steps = Annotated[Any, arg(metavar="FLOAT", constructor=float | None, help_behavior_hint="")]
# From Python the object itself, and from the command line its place in a file.
OwnAgent = Annotated[
    Any, arg(metavar="FILE.py:FUNCTION", constructor=str | None, help_behavior_hint="")
]
OwnEnv = Annotated[Any, arg(metavar="FILE.py:CLASS", constructor=str | None, help_behavior_hint="")]
Environment = Annotated[Positional[Any], arg(metavar="ENV", constructor=str)]
RunFolder = Annotated[Positional[Path], arg(metavar="RUN_DIR")]


def flag(default: Any, low: float, high: float, **about: Any) -> Any:
    """Returns a config's field for a number from `low` to `high`, or none."""
    return field(default=default, metadata={"range": (low, high), **about})


def with_num_envs(given: Mapping[str, Any] | Sequence[str], num_envs: int | None) -> dict[str, Any]:
    """Returns the settings of --set, and among them that of --num-envs."""
    values = assignments("--set", given)
    if num_envs is not None and values.setdefault("num_envs", num_envs) != num_envs:
        raise InputError("--num-envs and --set num_envs disagree; give one of them")
    return values


def schedules(given: Mapping[str, Any] | Sequence[str]) -> dict[str, Any]:
    """Returns those of --schedule as `Agent.set` takes them. From Python, a pair is one too."""
    found = assignments("--schedule", given)
    for name, x in found.items():
        if isinstance(x, tuple | list) and isinstance(given, Mapping):
            found[name] = x = ":".join(map(str, x))
        if not (callable(x) or (isinstance(x, str) and ":" in x)):
            raise InputError(f"--schedule takes NAME=START:END, as {name}=0.05:0, not {x!r}")
    return found


def require(flag: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        ends = [f"{end:g}" if abs(end) < 1000 else f"{end:,.0f}" for end in (low, high)]
        raise InputError(f"{flag} must be from {ends[0]} to {ends[1]}, not {value}")


def assignments(flag: str, given: Mapping[str, Any] | Sequence[str]) -> dict[str, Any]:
    """Returns texts such as "gamma=0.9" as a dict. A dict is returned as it is."""
    if isinstance(given, Mapping):
        return dict(given)
    values = {}
    for text in given:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise InputError(f"{flag} takes NAME=VALUE, not {text!r}")
        name = name.replace("-", "_")
        if name in values:
            raise InputError(f"{flag} gives {name} twice")
        values[name] = _value(value)
    return values


def parse_list(given: Any) -> list[Any]:
    """Returns the values of a text such as "1,2" or "(1, 2)", of a sequence, or of one number."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    text = ",".join(map(str, given)) if several else str(given)
    return _value(f"{text.strip('()[]')},")


def _value(text: str) -> Any:
    """Returns a number, true, false, none or text; or for "1,2" or "[1,2]" a list of them."""
    items = [item.strip() for item in re.split(r",(?![^\[(]*[\])])", text)]
    if len(items) > 1:
        return [_value(item) for item in items if item]
    if inside := re.fullmatch(r"[\[(](.*)[\])]", text):
        return _value(f"{inside[1]},")
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None, "null": None}.get(text.lower(), text)
