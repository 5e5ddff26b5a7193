"""Makes an agent from the plain values that `config.json` holds, and those values from it."""

import hashlib
import warnings
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated, Any, get_args, get_origin

import jax
import numpy as np
import pandas as pd

from jaxrl import Agent, Replay, envs, make_agent, rollout
from jaxrl import settings as declared
from jaxrl.core import parts
from jaxrl.environment import Env
from jaxrl.errors import InputError, unknown
from jaxrl.experiments.flags import CHOSEN
from jaxrl.experiments.runs import inherit, own_code, recipe
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.own_code import Code
from jaxrl.experiments.runs.record import CHECKPOINT, Record, Row, of_row
from jaxrl.networks import Conv, Nature
from jaxrl.presets import with_bonus_critic, with_curiosity
from jaxrl.settings import convert
from jaxrl.types import EnvParams

SHORTHANDS = {  # what --set takes besides the agent's own, with defaults and help
    "curiosity": (
        False,
        "icm, rnd, disagreement, noveld, re3, e3b, ride, counts, or as rnd*counts",
    ),
    "bonus_critic": (False, "the bonus has its own critic and discount, across episodes' ends"),
    "replay": (False, "train on old rollouts too"),
    "dropout": (0.0, "short for the network's own dropout"),
}

Maker = Callable[[Any, EnvParams, Record], Agent]


def preset(env: Env, env_params: EnvParams, record: Record) -> Agent:
    """Returns the agent that the flags of `jaxrl train` ask for."""
    if record.get("agent"):
        return with_curiosity(_own(record["agent"], env, env_params), record["curiosity"])
    flags = record["algo"].lower(), record["curiosity"], record["recurrent"]
    norm: Any = "layer" if flags[0] == "pqn" else "none"
    encoder = {"conv": Conv(norm=norm), "nature": Nature(norm=norm)}.get(record["network"])
    return make_agent(env, env_params, *flags, encoder=encoder)


def _own(code: Code | str, env: Env, env_params: EnvParams) -> Agent:
    if isinstance(code, str):
        if own_code.is_name(code):
            raise own_code.not_run("agent", code, f"--agent {code}")
        raise InputError(f"--agent takes FILE.py:FUNCTION, not {code!r}; --algo names ours")
    if isinstance(code.value, Agent):
        return code.value.replace(env=env, env_params=env_params)
    try:
        agent = code.value(env, env_params)
    except InputError:
        raise
    except Exception as error:
        raise own_code.failed(f"{code} is called with (env, env_params)", error) from error
    if not isinstance(agent, Agent):
        raise InputError(f"{code} must return a jaxrl.Agent, not {type(agent).__name__}")
    return agent


def build(record: Record, make: Maker = preset, optional: Collection[str] = ()) -> Agent:
    """Returns the agent for the record's `env` and `settings`, once it is sure to compile.

    The `optional` settings may be another agent's, which this one lacks.
    """
    taken = inherit.settings(record)
    whole = record | {"settings": taken | record["settings"]}
    agent, _ = _unchecked(whole, make, {*optional, *taken})
    _try_out(agent, record["settings"])
    return agent


def build_rows(
    record: Record, rows: Sequence[Row], make: Maker = preset
) -> tuple[list[Row], list[Agent]]:
    """Returns the rows, and an agent for each. They share an environment where they can.

    Where the rows choose several tasks or methods, each takes the settings that it has. Rows
    that thereby become alike count once.
    """
    mixed, bases = are_mixed(record, rows), {}
    kept: dict[str, tuple[Row, Agent]] = {}
    for number, row in enumerate(rows):
        taken = inherit.settings(record, row)
        remade = _arguments(of_row(record, row), taken | row)
        if repr(remade) not in bases:
            asked = of_row(record, taken | remade)
            optional = asked["settings"] if mixed else taken
            bases[repr(remade)] = *_unchecked(asked, make, optional), taken
        base, known, shared = bases[repr(remade)]
        own = {name: x for name, x in row.items() if name in known or name in remade or not mixed}
        rest = {k: x for k, x in taken.items() if k in known and (k, x) not in shared.items()}
        agent = base.set({name: x for name, x in (rest | own).items() if name not in remade})
        kept.setdefault(repr(own) if mixed else str(number), (own, agent))

    everyones = [known for _, known, _ in bases.values()]
    for name in dict.fromkeys(x for row in (record["settings"], *rows) for x in row):
        having = sum(name in known for known in everyones)
        if not having and name not in CHOSEN:
            raise unknown("setting", name, dict.fromkeys(x for known in everyones for x in known))
        if having < len(everyones) and name.startswith("env."):
            warnings.warn(f"only some of the environments have {name}", stacklevel=1)
    for row, agent in {jax.tree.structure(x[1]): x for x in kept.values()}.values():
        _try_out(agent, {**record["settings"], **row})
    return [row for row, _ in kept.values()], [agent for _, agent in kept.values()]


def _arguments(record: Record, settings: Row) -> Row:
    """Returns those of the settings with which an agent is made, and that `Agent.set` lacks."""
    own = (*CHOSEN, *SHORTHANDS)
    return {name: x for name, x in settings.items() if name in own or is_argument(record, name)}


def inherited_arguments(record: Record, row: Row | None = None) -> Row:
    """Returns the inherited settings that an agent does not tell, so that they can be stored."""
    return _arguments(of_row(record, row or {}), inherit.settings(record, row))


def inherited_changes(record: Record) -> Row:
    """Returns the inherited settings that a new run would not have by default."""
    if not (taken := inherit.settings(record)):
        return {}
    arguments = inherited_arguments(record)
    new = recipe.Recipes().settings(record, None)
    fresh, _ = _unchecked(record | {"settings": new | arguments | record["settings"]}, preset, new)
    defaults = {k: list(x) if isinstance(x, tuple) else x for k, x in fresh.settings().items()}
    return arguments | {name: x for name, x in taken.items() if defaults.get(name, x) != x}


def is_argument(record: Record, name: str) -> bool:
    """Returns whether a setting goes to the constructor of the record's environment."""
    return name.startswith("env.") and envs.is_argument(_source(record["env"]), name[4:])


def are_mixed(record: Record, rows: Sequence[Row]) -> bool:
    """Returns whether the rows choose more than one task or method."""
    each = (of_row(record, row) for row in rows)
    return len({tuple(str(own.get(name)) for name in CHOSEN) for own in each}) > 1


def _try_out(agent: Agent, settings: Mapping[str, object]) -> None:
    """Traces the agent, so that what cannot work is refused before a folder is made."""
    try:
        jax.eval_shape(agent.init, jax.random.key(0))
    except (ArithmeticError, IndexError, TypeError) as error:
        if not (given := {name: x for name, x in settings.items() if name.startswith("env.")}):
            raise
        raise InputError(f"the environment cannot work with {given}: {error}") from error


def _source(env: Code | str) -> object:
    """Returns what `envs.make` takes."""
    if own_code.is_name(env):
        raise own_code.not_run("environment", str(env), f"--env {env}")
    return env.value if isinstance(env, Code) else env


def _unchecked(record: Record, make: Maker, optional: Collection[str]) -> tuple[Agent, list[str]]:
    """Returns the agent, and the names of all its settings."""
    settings, source = dict(record["settings"]), _source(record["env"])
    if "curiosity" in settings:  # the flag, in a form that can be swept
        record = record | {"curiosity": settings.pop("curiosity")}
    own = {name[4:]: x for name, x in settings.items() if name.startswith("env.")}
    own = {k: x for k, x in own.items() if not _may_be_schedule(x) or envs.is_argument(source, k)}
    env, env_params, known = envs.assemble(source, own)
    agent = make(env, env_params, record)
    if convert("bonus_critic", settings.pop("bonus_critic", False), bool, False):
        agent = with_bonus_critic(agent)
    if convert("replay", settings.pop("replay", False), bool, False):
        agent = agent.replace(stages=(*agent.stages, Replay()))
    if "dropout" in settings:
        full = next((name for name in agent.settings() if name.endswith(".dropout")), "dropout")
        settings[full] = settings.pop("dropout")
    held = parts.names(agent)
    for name in settings:
        if name not in (*known, *held, *optional):
            raise unknown("setting", name, known if name.startswith("env.") and known else held)
    # A user's function may have changed the environment's settings, and the flags win over it.
    done = () if record.get("agent") else [f"env.{name}" for name in own]
    agent = agent.set(
        {name: x for name, x in settings.items() if name in held and name not in done}
    )
    return agent, [*held, *known, *SHORTHANDS]


def _may_be_schedule(value: object) -> bool:
    return callable(value) or (isinstance(value, str) and ":" in value)


def described(*agents: Agent, env: str | None = None) -> dict[str, tuple[object, str]]:
    """Returns each setting's default, in the first agent that has it, and its help.

    With `env` come those arguments of that environment that are `Annotated` with their help.
    """
    found: dict[str, tuple[object, str]] = {}
    for agent in agents:
        for prefix, part in parts.of(agent).items():
            found |= {k: x for k, x in declared.describe(part, prefix).items() if k not in found}
    for name, x in envs.arguments(env).items() if env else ():
        if get_origin(x.annotation) is Annotated:
            found[f"env.{name}"] = x.default, get_args(x.annotation)[1]
    return dict(
        sorted(found.items(), key=lambda x: (x[0].startswith("env."), x[0].split(".")[:-1]))
    )


def closing(agent: Agent) -> AbstractContextManager:
    """Returns a context that closes the agent's environments, if they are on the host."""
    return agent.env if rollout.on_host(agent.env) else nullcontext()


def complete(record: Record, *agents: Agent, rows: Sequence[Row | None] = (None,)) -> Record:
    """Returns the record with each setting that the agents share. Data counts by its numbers."""
    taken = _common([inherited_arguments(record, row) for row in rows])
    agent, shared = agents[0], _common([x.settings() for x in agents])
    settings = plain(taken | record["settings"] | shared, *agents)
    record = {name: x for name, x in record.items() if name != "inherits"}
    settings.pop("env.threads", None)  # they do not bear on the result
    settings.pop("dropout", None)  # it is there under its full name
    if hasattr(agent.env, "own_data") and (data := settings.pop("env.data", None)) is not None:
        digest = hashlib.sha256(agent.env.own_data()[2].tobytes()).hexdigest()
        record = record | {"data": data, "data_sha256": digest}
    return record | {"settings": settings}


def _common(each: list[Row]) -> Row:
    return {k: x for k, x in each[0].items() if all((k, x) in other.items() for other in each[1:])}


def plain(settings: Mapping[str, object], *agents: Agent) -> Row:
    """Returns settings with a name for each object. A schedule's follows from its values."""

    def name(key: str, value: object) -> object:
        if not callable(value):
            return str(value) if isinstance(value, Code) else value
        if not any(key in agent.schedules for agent in agents):
            return str(own_code.resolve(value))
        probes = " ".join(
            f"{float(value(x)):.4g}" for x in 2 ** np.arange(-1, 40, dtype=np.float32)
        )
        return f"{own_code.FROM_PYTHON}schedule-{zlib.crc32(probes.encode()):08x}"

    return {key: name(key, x) for key, x in settings.items()}


def keep_data(folder: Folder, record: Record, agent: Agent) -> None:
    """Puts a copy of the user's table beside the checkpoint, so that the run stands alone."""
    if "data_sha256" in record and hasattr(agent.env, "own_data"):
        name, columns, rows = agent.env.own_data()
        folder.write_table(f"{CHECKPOINT}/{name}.csv", pd.DataFrame(rows, columns=columns))
