"""The settings that `--help` lists. They are a file, as asking the agents would import JAX."""

import tomllib
from importlib import resources
from typing import Any

__all__: list[str] = []


def entries(command: str) -> dict[str, tuple[Any, str]]:
    """Returns the default and the meaning of each setting that a command's --set takes."""
    book = tomllib.loads((resources.files(__package__) / "glossary.toml").read_text("utf-8"))
    own = dict(book["commands"].get("train" if command == "sweep" else command, {"groups": []}))
    listed = {name: x for group in own.pop("groups") for name, x in book[group].items()}
    fixed = own.pop("fixed", ())
    return {k: (own.get(k, x), meaning) for k, (x, meaning) in listed.items() if k not in fixed}


def defaults(command: str) -> dict[str, Any]:
    """Returns each of those settings' defaults, as `config.json` would hold it."""
    return {name: None if x == "none" else x for name, (x, _) in entries(command).items()}


def table(command: str) -> str:
    """Returns those entries as text, or nothing if there are none."""
    rows = [
        f"  {f'{name}={_text(default)}':36} {meaning}\n"
        for name, (default, meaning) in entries(command).items()
    ]
    title = "\nsettings for --set, with their defaults (other flags may change them):\n"
    return "".join([title, *rows]) if rows else ""


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join([*map(str, value[:4]), *"…" * (len(value) > 4)])
    return str(value).lower()
