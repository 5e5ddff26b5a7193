"""Makes an agent from the plain values that `config.json` holds, and those values from it."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import jax
import pandas as pd

from jaxrl import Agent, Replay, State, envs, make_agent, rollout
from jaxrl.errors import InputError
from jaxrl.experiments.runs.folder import Folder
from jaxrl.experiments.runs.record import CHECKPOINT, Record, data_copy
from jaxrl.networks import Conv, Nature
from jaxrl.runtime import settings as declared
from jaxrl.runtime import storage
from jaxrl.runtime.settings import convert

__all__: list[str] = []

SHORTHANDS = {  # what --set takes besides the agent's own, with defaults and help
    "curiosity": (False, "false, icm or rnd; unlike the flag, it can be swept"),
    "replay": (False, "train on old rollouts too"),
    "dropout": (0.0, "short for the network's own"),
}

Maker = Callable[[Any, Any, Record], Agent]


def preset(env: Any, env_params: Any, record: Record) -> Agent:
    """Returns the agent that the flags of `jaxrl train` ask for."""
    flags = record["algo"].lower(), record["curiosity"], record["recurrent"]
    norm: Any = "layer" if flags[0] == "pqn" else "none"
    encoder = {"conv": Conv(norm=norm), "nature": Nature(norm=norm)}.get(record["network"])
    return make_agent(env, env_params, *flags, encoder=encoder)


def build(record: Record, make: Maker = preset) -> Agent:
    """Returns the agent for the record's `env` and `settings`, once it is sure to compile."""
    agent = _unchecked(record, make)
    _try_out(agent, record["settings"])
    return agent


def build_rows(record: Record, rows: Sequence[Mapping[str, Any]]) -> list[Agent]:
    """Returns an agent for each row. They share an environment unless it must be made anew."""
    names = {name for row in rows for name in row if name.startswith("env.")}
    arguments = {*SHORTHANDS, *(x for x in names if envs.is_argument(record["env"], x[4:]))}
    bases: dict[str, Agent] = {}
    made = []
    for row in rows:
        own = {name: x for name, x in row.items() if name in arguments}
        if repr(own) not in bases:
            bases[repr(own)] = _unchecked(record | {"settings": record["settings"] | own}, preset)
        made.append(bases[repr(own)].set({name: x for name, x in row.items() if name not in own}))
    for agent, row in {
        jax.tree.structure(a): (a, r) for a, r in zip(made, rows, strict=True)
    }.values():
        _try_out(agent, {**record["settings"], **row})
    return made


def _try_out(agent: Agent, settings: Mapping[str, Any]) -> None:
    """Traces the agent, so that what cannot work is refused before a folder is made."""
    try:
        jax.eval_shape(agent.init, jax.random.key(0))
    except (ArithmeticError, IndexError, TypeError) as error:
        if not (given := {name: x for name, x in settings.items() if name.startswith("env.")}):
            raise
        raise InputError(f"the environment cannot work with {given}: {error}") from error


def _unchecked(record: Record, make: Maker) -> Agent:
    settings = dict(record["settings"])
    if "curiosity" in settings and make is preset:  # the flag, in a form that can be swept
        record = record | {"curiosity": settings.pop("curiosity")}
    own = {name[4:]: value for name, value in settings.items() if name.startswith("env.")}
    agent = make(*envs.make(record["env"], **own), record)
    if convert("replay", settings.pop("replay", False), bool, False):
        agent = agent.replace(stages=(*agent.stages, Replay()))
    if "dropout" in settings:
        full = next((name for name in agent.settings() if name.endswith(".dropout")), "dropout")
        settings[full] = settings.pop("dropout")
    return agent.set({name: x for name, x in settings.items() if not name.startswith("env.")})


def rebuild(run_dir: Path, record: Record, make: Maker = preset, **changes: Any) -> Agent:
    """Returns a stored run's agent, with `changes` to its settings."""
    try:
        data = {}
        if "data_sha256" in record:
            data["env.data"] = data_copy(Path(run_dir), record) or Path(
                run_dir, CHECKPOINT, "*.csv"
            )
        return build(record | {"settings": record["settings"] | data | changes}, make)
    except KeyError as error:
        raise InputError(f"{run_dir}: its config.json lacks {error}") from error


def load(
    run_dir: Path,
    record: Record,
    make: Maker,
    changes: Mapping[str, Any],
    read: Callable[[Agent], State],
) -> tuple[Agent, State]:
    """Returns a stored run's agent with `changes`, and the state that `read(agent)` gives.

    If the changes give the environments' own state another shape, they are reset.
    """
    agent = rebuild(run_dir, record, make, **changes)
    if not changes or rollout.on_host(agent.env):
        return agent, read(agent)
    state = read(trained := rebuild(run_dir, record, make))
    if all(name.startswith(("env.", "evaluation_steps")) for name in changes):
        agent = agent.replace(stages=trained.stages)  # whose memory follows the training's sizes
    stored = _shapes((state.params, state.obs_moments))
    fits = (x for x in storage.shapes(agent) if _shapes((x.params, x.obs_moments)) == stored)
    if (fresh := next(fits, None)) is None:
        raise InputError(f"with {dict(changes)}, the network of {run_dir} no longer fits")
    if _shapes(fresh.envs) != _shapes(state.envs):
        fresh = agent.init(jax.random.key(0))
        state = state.replace(envs=fresh.envs, reward_scale=fresh.reward_scale)
    return agent, state


def _shapes(tree: Any) -> list[tuple[int, ...]]:
    return [x.shape for x in jax.tree.leaves(tree)]


def described(*agents: Agent, env: str | None = None) -> dict[str, tuple[Any, str]]:
    """Returns each setting's default, in the first agent that has it, and its help.

    With `env` come those arguments of that environment that are `Annotated` with their help.
    """
    found: dict[str, tuple[Any, str]] = {}
    for agent in agents:
        parts = [
            ("", agent),
            *((f"{x.name}.", x) for x in agent.stages),
            ("env.", agent.env_params),
        ]
        for prefix, part in parts:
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


def complete(record: Record, agent: Agent, *others: Agent) -> Record:
    """Returns the record with each setting that the agents share. Data counts by its numbers."""
    shared = agent.settings()
    for other in map(Agent.settings, others):
        shared = {name: x for name, x in shared.items() if other.get(name) == x}
    settings = record["settings"] | shared
    settings.pop("env.threads", None)  # they do not bear on the result
    if hasattr(agent.env, "own_data") and (data := settings.pop("env.data", None)) is not None:
        digest = hashlib.sha256(agent.env.own_data()[2].tobytes()).hexdigest()
        record = record | {"data": data, "data_sha256": digest}
    return record | {"settings": settings}


def keep_data(folder: Folder, record: Record, agent: Agent) -> None:
    """Puts a copy of the user's table beside the checkpoint, so that the run stands alone."""
    if "data_sha256" in record:
        name, columns, rows = agent.env.own_data()
        folder.write_table(f"{CHECKPOINT}/{name}.csv", pd.DataFrame(rows, columns=columns))
