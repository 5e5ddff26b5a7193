"""Makes the reference's pages of settings, metrics and commands from the code.

tests/test_reference.py writes them, and fails on an old one. mkdocstrings makes the API's.
"""

import ast
import dataclasses
import functools
import inspect
import itertools
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import jax
import numpy as np

import jaxrl
from jaxrl import presets, recipes
from jaxrl.experiments.cli.parsing import OWN_FLAGS
from jaxrl.experiments.commands import Command, Training
from jaxrl.experiments.registry import COMMANDS, STUDY_OF
from jaxrl.runtime import fitting

MADE = "<!-- docs/tools/reference.py makes this page. Change the code, and not the page. -->"
MEANINGS = tomllib.loads(Path(__file__).with_name("metrics.toml").read_text("utf-8"))


def pages() -> dict[str, str]:
    made = {"settings": settings(), "metrics": metrics(), "commands": commands()}
    return {f"{name}.md": "\n\n".join([MADE, *parts]) + "\n" for name, parts in made.items()}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(x.replace('|', '&#124;') for x in line)} |" for line in lines)


def typed(value: object) -> str:
    """Returns a value as a flag takes it."""
    if isinstance(value, list | tuple):
        return ", ".join(map(typed, value)) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


# Settings


def settings() -> Iterable[str]:
    yield "# Settings"
    yield (
        "Change a setting by `--set NAME=VALUE`, or in Python by `agent.set({NAME: VALUE})`. "
        "`agent.settings()` gives those that an agent has, with their values."
    )
    shared = COMMANDS["train"].listed()
    groups: dict[str, dict[str, list]] = {}
    for name, x in shared.items():
        groups.setdefault(name.partition(".")[0] if "." in name else "", {})[name] = x
    yield "## The agent"
    yield (
        "These defaults are PPO's, and [other algorithms](#each-algorithms-defaults) change some. "
        "In Python, `curiosity` is an argument of `make_agent`, and `bonus_critic` and `replay` "
        "are stages."
    )
    yield _listed(groups.pop("") | groups.pop("env"))
    yield "## The network"
    yield _listed(groups.pop("network"))
    yield "## The stages"
    for prefix, group in groups.items():
        yield f"### {prefix}"
        yield _listed(group)

    yield "## Each algorithm's defaults"
    yield "An empty cell is as in PPO."
    agents = {algo: _agent(algo).settings() for algo in presets.ALGORITHMS}
    ppo = agents.pop("ppo")
    yield _beside(ppo, "ppo", agents)
    yield "## Recipes"
    yield "A [recipe](../benchmarks.md#recipes) changes these for PPO."
    yield _beside(ppo, "none", {name: recipes.settings(name) for name in recipes.by_name()})

    yield "## The studies"
    yield "These are the settings that a study adds, or whose defaults it changes."
    for command in ("microgrid train", "maze study", "mario train"):
        own = COMMANDS[command].listed()
        yield f"### jaxrl {command}"
        yield _listed({k: x for k, x in own.items() if x[:1] != shared.get(k, [])[:1]})


def _listed(group: dict[str, list]) -> str:
    rows = ((f"`{name}`", typed(default), about) for name, (default, about) in group.items())
    return table(("Setting", "Default", "Meaning"), rows)


def _beside(base: dict[str, Any], title: str, others: dict[str, dict[str, Any]]) -> str:
    """Returns a table of the settings in which any of `others` differs from `base`."""
    rows = []
    for name, default in base.items():
        cells = [typed(own.get(name, default)) for own in others.values()]
        cells = [x if x != typed(default) else "" for x in cells]
        if any(cells) and not name.startswith("env."):
            rows.append((f"`{name}`", typed(default), *cells))
    return table(("Setting", title, *others), rows)


def _agent(algo: str = "ppo", **options: Any) -> jaxrl.Agent:
    env = jaxrl.envs.make("Pendulum-v1" if algo in ("sac", "td3") else "CartPole-v1")
    return jaxrl.make_agent(*env, algo, **options)


# Metrics


def metrics() -> Iterable[str]:
    yield "# Metrics"
    yield (
        "These are the columns of a run's `metrics.csv`, and the keys of the dict that `log` gets. "
        "A row covers a stretch of updates, and most numbers are means over it. Losses and values "
        "are in [the values' unit](../algorithms/actor_critic.md#units). A stage of your own adds "
        "its metrics under its name."
    )
    agents = [_agent(algo) for algo in presets.ALGORITHMS]
    agents += [_agent(curiosity=name) for name in (*presets.CURIOSITIES, "rnd*counts")]
    agents += [presets.with_bonus_critic(_agent(curiosity="rnd"))]
    names: dict[str, list[str]] = {}  # by the key of their meaning
    for name in dict.fromkeys(itertools.chain.from_iterable(map(_logged, agents))):
        key = name if name in MEANINGS["logged"] else f"*.{name.partition('.')[2]}"
        names.setdefault(key, []).append(name)
    if odd := names.keys() ^ MEANINGS["logged"].keys():
        raise ValueError(f"metrics.toml and the code disagree about {sorted(odd)}")
    rows = ((", ".join(f"`{x}`" for x in names[k]), x) for k, x in MEANINGS["logged"].items())
    yield "## During training"
    yield table(("Metric", "Meaning"), rows)
    for title, key in (("Where they apply", "optional"), ("In the summary", "summary")):
        yield f"## {title}"
        yield table(("Metric", "Meaning"), ((f"`{k}`", x) for k, x in MEANINGS[key].items()))


def _logged(agent: jaxrl.Agent) -> list[str]:
    """Returns the columns of an agent's log, by shapes alone."""
    _, shapes = jax.eval_shape(lambda key: agent.step(agent.init(key)), jax.random.key(0))
    return list(fitting.row(agent, 1, {k: np.ones((1, *x.shape)) for k, x in shapes.items()}))


# Commands


def commands() -> Iterable[str]:
    yield "# Commands"
    yield (
        "`python -m jaxrl` is the same program as `jaxrl`, and `jaxrl envs [SUITE]` lists the "
        "environments. In Python, import the modules below from `jaxrl.experiments`. A config's "
        "fields are the flags, with underscores, and `--from` is `from_`."
    )
    yield "Every command takes these flags:"
    common = {x.name for x in dataclasses.fields(Command)}
    rows = [_flag(Command, x) for x in dataclasses.fields(Command) if x.name != "quiet"]
    for name, kind, _ in OWN_FLAGS:
        label = f"--{name} {_option(kind, 'metavar')}".strip()
        rows.append((f"`{label}`", "", _option(kind, "help")))
    yield table(("Flag", "Default", "Meaning"), rows)
    for command, kind in COMMANDS.items():
        fields = sorted(dataclasses.fields(kind), key=_place)
        own = [x for x in fields if x.name not in common and not _marked(x.type, "Suppress")]
        yield f"## jaxrl {command}"
        yield " ".join(str(kind.__doc__).split())
        yield f"In Python: `{function_of(kind)}(configs.{kind.__name__}(...))`."
        yield table(("Flag", "Default", "Meaning"), (_flag(kind, x) for x in own))
    yield "## What Python gets"
    yield "::: jaxrl.experiments.runs.Result"
    yield "::: jaxrl.experiments.saved.load"
    yield "::: jaxrl.experiments.saved.export_policy"


def function_of(kind: type[Command]) -> str:
    """Returns a command's function, as it is imported from `jaxrl.experiments`."""
    study, name = STUDY_OF[kind], STUDY_OF[kind].commands[kind].partition(":")[2]
    is_opening = kind.command() in ("evaluate", "export")
    return f"{'saved' if is_opening else study.package.rpartition('.')[2]}.{name}"


def _place(field: dataclasses.Field) -> tuple[bool, bool]:
    """Puts a command's arguments first, and the flags that all trainings share last."""
    return not _marked(field.type, "Positional"), field.name in Training.__annotations__


def _flag(kind: type, field: dataclasses.Field) -> tuple[str, str, str]:
    name = _option(field.type, "name") or field.name.replace("_", "-")
    value = _option(field.type, "metavar")
    if _marked(field.type, "Positional"):
        label = value or name.upper()
    else:
        label = f"--{name}" if field.default is False else f"--{name} {value or 'VALUE'}"
    about = field.metadata.get("help") or _option(field.type, "help") or _docs(kind)[field.name]
    literal = next((x for x in (field.type, *get_args(field.type)) if get_origin(x) is Literal), ())
    if choices := [f"`{x}`" for x in get_args(literal) if x]:
        about += f" One of {', '.join(choices)}."
    is_bare = field.default in (dataclasses.MISSING, None, "", ()) or field.default is False
    return f"`{label}`", "" if is_bare else typed(field.default), " ".join(about.split())


def _option(annotation: object, name: str) -> str:
    """Returns what a field's `tyro.conf.arg` says."""
    notes = getattr(annotation, "__metadata__", ())
    return next(filter(None, (getattr(x, name, None) for x in notes)), "")


def _marked(annotation: object, marker: str) -> bool:
    return any(repr(x) == marker for x in getattr(annotation, "__metadata__", ()))


@functools.cache
def _docs(kind: type) -> dict[str, str]:
    """Returns the string under each field of a config, or of its bases."""
    found = {}
    for base in reversed(kind.__mro__[:-1]):
        (tree,) = ast.parse(inspect.getsource(base)).body
        for field, after in itertools.pairwise(tree.body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = after.value.value
    return found
