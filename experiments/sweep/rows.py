"""A sweep's rows: the task, the method and the settings in which its runs differ."""

import os
import warnings
from typing import Any

from jaxrl import Agent
from jaxrl.envs.files.text import read_json
from jaxrl.errors import InputError
from jaxrl.experiments.flags import CHOSEN
from jaxrl.experiments.runs import agents, own_code
from jaxrl.experiments.runs.agents import Row
from jaxrl.experiments.runs.record import Record, of_row
from jaxrl.experiments.sweep.config import Sweep
from jaxrl.runtime.plan import table


def of(config: Sweep, asked: Record) -> list[Row]:
    """Returns the rows that the flags ask for, with the user's own code loaded."""
    rows = [dict(row) for row in table(config.axes(), _listed(config))]
    for name in config.settings():
        if any(name in row for row in rows):
            raise InputError(f"{name} may be set or swept, but not both")
    if any("env.data" in row for row in rows):
        raise InputError("env.data cannot be swept; give one file with --set")
    if any(row.get("algo") and row.get("agent") for row in rows):
        raise InputError("sweep algo or agent, not both: either takes ours and your own alike")
    for name in CHOSEN:
        having = [row for row in rows if name in row]
        for row, x in zip(having, own_code.resolve_all(x[name] for x in having), strict=True):
            row[name] = x

    each = [of_row(asked, row) for row in rows]
    if not all(x["env"] for x in each):
        raise InputError("a sweep needs an environment: give ENV, or --grid env=A,B")
    if asked["agent"] and all(x["agent"] != asked["agent"] for x in each):
        raise InputError(
            f"the grid leaves out --agent; add it, as --grid algo=ppo,{asked['agent']}"
        )
    if asked["algo"] != Sweep.algo and all(x["agent"] or x["algo"] != asked["algo"] for x in each):
        raise InputError(f"the grid leaves out --algo {asked['algo']}; name it in --grid algo=…")
    theirs = next((x["agent"] for x in each if x["agent"]), None)
    for name in ("recurrent", "network"):
        if theirs and asked[name] != getattr(Sweep, name):
            warnings.warn(f"--{name} changes our agents only, and not {theirs}", stacklevel=1)
    if asked["env"] and all(x["env"] != asked["env"] for x in each):
        warnings.warn(f"the swept environments take the place of {asked['env']}", stacklevel=1)
    return rows


def recorded(asked: Record, rows: list[Row], made: list[Agent]) -> Record:
    """Returns the record with its rows, and what follows from each, as an algorithm's defaults."""
    record, rest = agents.complete(asked, *made, rows=rows), []
    for row, agent in zip(rows, made, strict=True):
        own = agents.inherited_arguments(asked, row) | agent.settings()
        stated = {*row, *record["settings"], "env.data"}
        rest.append(agents.plain({k: x for k, x in own.items() if k not in stated}, agent))
    rows = [agents.plain(row, agent) for row, agent in zip(rows, made, strict=True)]
    return record | {"rows": rows, "row_settings": rest if any(rest) else []}


def filled(record: Record, made: list[Agent]) -> list[Row]:
    """Returns the rows with every name that any has, and the values as their agents took them."""
    names, found = dict.fromkeys(name for row in record["rows"] for name in row), []
    for row, agent in zip(record["rows"], made, strict=True):
        own = of_row(record, row)
        method = own.get("agent") or own["algo"]
        values = {"env": own["env"], "algo": method, "agent": method} | row | agent.settings()
        found.append(agents.plain({name: values.get(name) for name in names}, agent))
    return found


def _listed(config: Sweep) -> Any:
    """Returns --rows, read from any file. That may name only code which was typed too."""
    if not isinstance(config.rows, str | os.PathLike):
        return config.rows
    found = read_json(config.rows)
    found = found.get("rows") if isinstance(found, dict) else found  # a sweep's config.json
    if not isinstance(found, list):
        raise InputError(f'{config.rows}: it must hold a list, such as [{{"lam": 0.9}}]')
    named = ((k, row[k]) for row in found if isinstance(row, dict) for k in CHOSEN if k in row)
    for name, x in named:
        if own_code.is_name(x) and x not in config.code():
            raise own_code.not_run(name, x, x if name == "env" else f"--agent {x}")
    return found
