"""Pins the names that the reference lists, their signatures, and the commands' flags."""

import dataclasses
import inspect
import os
import pkgutil
import re
import shlex
from pathlib import Path

import pytest

import jaxrl
from jaxrl.experiments.cli import listing, parsing
from jaxrl.experiments.registry import COMMANDS, FOLDERS

ROOT = Path(__file__).parents[1]
PINNED = Path(__file__).with_name("surface.txt")
REFERENCE = "".join(x.read_text("utf-8") for x in sorted(ROOT.glob("docs/reference/*.md")))
ENTRIES = re.findall(r"(?m)^::: (\S+)\n(?: .*\n)*?(?: +members: \[(.*)\]|(?! ))", REFERENCE)
CALLS = re.findall(r"In Python: `(\S+)\((configs\.\w+)\(", REFERENCE)
PROTOCOLS = {  # the methods of networks and of environments
    *("initial_carry", "reset", "step", "step_batch", "run"),
    *("action_space", "observation_space", "evaluation_params"),
}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [x.replace(annotation=x.empty) for x in parameters if x.name not in ("parent", "self")]
    text = re.sub(r"<function (\S+) at \w+>", r"\1", str(inspect.Signature(bare)))
    return re.sub(r"\(\s*# attributes[^)]*\)[^)]*\)", "()", text)  # Flax prints a module at length


def methods(kind):
    """Returns a class's own. Our stages, networks and worlds promise only their protocol's."""
    own = vars(kind).keys() - {"replace", *getattr(kind, "__dataclass_fields__", ())}
    if kind.__module__.split(".")[1] in ("stages", "networks", "envs", "experiments"):
        own &= PROTOCOLS
    return [x for x in own if x[0] != "_" and inspect.isfunction(inspect.unwrap(vars(kind)[x]))]


def described(name, members=""):
    value = pkgutil.resolve_name(name)
    if inspect.ismodule(value):
        yield from (line for x in value.__all__ for line in described(f"{name}.{x}"))
        return
    is_class = inspect.isclass(value) and value is not jaxrl.InputError
    yield name + (signature(value) if is_class or inspect.isfunction(value) else "")
    for member in sorted(members.split(", ") if members else methods(value) if is_class else ()):
        yield f"{name}.{member}{signature(getattr(value, member))}"


def surface():
    called = [(f"jaxrl.experiments.{name}", "") for pair in CALLS for name in pair]
    for entry in sorted(ENTRIES + called):
        yield from described(*entry)
    for command, kind in COMMANDS.items():
        names = {field.name for field in dataclasses.fields(kind)} - {"log", "repeats"} | {
            x[0] for x in parsing.OWN_FLAGS
        }
        yield f"jaxrl {command}: {' '.join(sorted(x.strip('_').replace('_', '-') for x in names))}"


def test_the_public_surface_is_the_pinned_one():
    found = list(dict.fromkeys(surface()))
    if os.environ.get("JAXRL_TEST_PIN"):
        PINNED.write_text("".join(f"{line}\n" for line in found))
    assert found == PINNED.read_text().splitlines()


def test_the_listed_settings_are_the_declared_ones():
    for path, text in listing.files().items():
        if os.environ.get("JAXRL_TEST_PIN"):
            path.write_text(text, "utf-8")
        assert path.read_text("utf-8") == text
    for kind in COMMANDS.values():
        assert all(about for _, about in kind.listed().values()), kind
    assert COMMANDS["microgrid train"].listed()["vote.max_epsilon"][0] == 0.1


def test_shared_code_names_no_study():
    own = (*FOLDERS[4:], "registry.py")
    shared = [
        x for x in ROOT.glob("experiments/**/*.py") if x.relative_to(ROOT).parts[1] not in own
    ]
    shared += [*ROOT.glob("jaxrl/*.py"), *ROOT.glob("jaxrl/[!e]*/*.py")]
    names = r"(?i)\b(rf\b(?!\")|pulse|microgrid|maze|mario)"
    assert len(shared) > 50
    assert [x.name for x in shared if re.search(names, x.read_text("utf-8"))] == []


DOCUMENTED = sorted(
    {
        line
        for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))
        for block in re.findall(r"(?s)```sh\n(.*?)```", page.read_text())
        for line in re.findall(r"\bjaxrl ([a-z][^#&\n]*)", block.replace("\\\n", ""))
        if not line.startswith("envs")
    }
)


@pytest.mark.parametrize("line", DOCUMENTED)
def test_the_flags_in_the_docs_exist(line):
    words = shlex.split(line.replace(" --tensorboard", ""))
    name = next(name for name in COMMANDS if name.split() == words[: len(name.split())])
    assert parsing.parse(COMMANDS[name], words[len(name.split()) :])[0].command() == name
