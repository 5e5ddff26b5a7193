"""The settings that `--help` lists. Asking the agents would import JAX, so each study keeps a file.

tests/test_surface.py makes those files from the settings' declarations, and fails on an old one.
"""

import json
from importlib import resources
from pathlib import Path

from jaxrl.experiments.commands import Command
from jaxrl.experiments.registry import STUDY_OF


def table(kind: type[Command]) -> str:
    """Returns a command's settings as text, or nothing if it has none."""
    rows = [f"  {f'{name}={_text(x)}':36} {about}\n" for name, (x, about) in kind.listed().items()]
    title = "\nsettings for --set, with their defaults (other flags may change them):\n"
    return "".join([title, *rows]) if rows else ""


def files() -> dict[Path, str]:
    """Returns each study's `settings.json`, and what it should hold."""
    made = {}
    for study in {study.package: study for study in STUDY_OF.values()}.values():
        if study.settings:
            listed = {
                kind.__name__: {name: x for name, x in own.items() if name not in kind.reserved}
                for kind, own in study.resolve(study.settings)().items()
            }
            text = json.dumps(listed, ensure_ascii=False).replace('"], "', '"],\n"')
            made[Path(str(resources.files(study.package)), "settings.json")] = f"{text}\n"
    return made


def _text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value if len(value) <= 4 else [*value[:4], "…"]))
    return str(value).lower()
