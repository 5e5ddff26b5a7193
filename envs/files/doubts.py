"""Refuses a series whose units or columns are probably not what its author meant."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd

from jaxrl.errors import InputError

CHECKED = "_checked"  # ends the name of a column whose unusual values are meant
_LIKE = {"solar_kwh": ("solar", "pv"), "load_kwh": ("load", "demand", "consum")}


def check_names(path: str | os.PathLike, ignored: Iterable[str], read: Collection[str]) -> None:
    """Refuses to ignore a column that was probably meant as an optional one."""
    for other in ignored:
        for name, starts in _LIKE.items():
            if other.startswith(starts) and name not in read:
                raise InputError(
                    f"{path}: the column {other} would be ignored. To use it, give it in kWh as "
                    f"{name}; to leave it out, name it unused_{other}"
                )


def check_units(path: str | os.PathLike, hours: pd.DataFrame, header: Collection[str]) -> None:
    """Refuses a column whose values look like those of another unit, unless it is `CHECKED`."""
    if _is_a_runs_copy(Path(path)):
        return
    doubts = {}
    if (hottest := hours["outdoor_c"].max()) > 60:
        unit = "kelvin" if hours["outdoor_c"].median() > 150 else "°F"
        doubts["outdoor_c"] = f"{unit}, as it reaches {hottest:.4g}. Convert it to °C"
    for name in ("buy_cents_kwh", "sell_cents_kwh"):
        median = hours[name][hours[name] != 0].abs().median()  # which a spike does not move
        if median < 0.5:
            doubts[name] = f"euros per kWh, as its median is {median:.4g}. Multiply it by 100"
        elif median > 20:
            doubts[name] = f"euros per MWh, as its median is {median:.4g}. Divide it by 10"
    found = [
        f"{name} looks like {doubt}; or, if its values are right, name it {name}{CHECKED}"
        for name, doubt in doubts.items()
        if name + CHECKED not in header
    ]
    if found:
        raise InputError(f"{path}: {'. Also, '.join(found)}")


def _is_a_runs_copy(path: Path) -> bool:
    """A run has learned from its copy's values, so it must get them back whatever they are."""
    folder = path.resolve().parent
    return folder.name == "checkpoint" and (folder.parent / "config.json").is_file()
