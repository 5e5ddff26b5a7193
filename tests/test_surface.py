"""Pins the names that the manual shows, their signatures, and the commands' flags."""

import dataclasses
import inspect
import os
import pkgutil
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

import jaxrl
from jaxrl.core.definition import Definition
from jaxrl.core.loop import Algorithm
from jaxrl.experiments.cli import listing, parsing
from jaxrl.experiments.registry import COMMANDS, FOLDERS

ROOT = Path(__file__).parents[1]
PINNED = Path(__file__).with_name("surface.txt")
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
MANUAL = [x.read_text("utf-8") for x in PAGES if x.stem != "architecture"]
CODE = [code for page in MANUAL for code in re.findall(r"(?s)```.*?```|`.*?`", page)]
EXAMPLES = [x.read_text("utf-8") for x in ROOT.glob("docs/examples/*.py")]
SHOWN = {*re.findall(r"\w+", " ".join(CODE + EXAMPLES)), *(x.__name__ for x in COMMANDS.values())}


def modules():
    names = [x.name for x in pkgutil.walk_packages(jaxrl.__path__, "jaxrl.")]
    return [jaxrl, *(import_module(name) for name in names if "__" not in name)]


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [x.replace(annotation=x.empty) for x in parameters if x.name not in ("parent", "self")]
    text = re.sub(r"<function (\S+) at \w+>", r"\1", str(inspect.Signature(bare)))
    return re.sub(r"\(\s*# attributes[^)]*\)[^)]*\)", "()", text)  # Flax prints a module at length


def methods(kind):
    """Returns those that the manual calls. Configs, environments and our stages show none."""
    is_stage = issubclass(kind, jaxrl.Stage) and kind is not jaxrl.Stage
    if (
        is_stage
        or kind in COMMANDS.values()
        or any(hasattr(kind, x) for x in ("step_env", "advance"))
    ):
        return {}
    own = (
        {**vars(Definition), **vars(Algorithm), **vars(kind)} if kind is jaxrl.Agent else vars(kind)
    )
    names = own.keys() & SHOWN - {"replace", *getattr(kind, "__dataclass_fields__", ())}
    if kind is jaxrl.Agent:  # which inherits names that the manual uses for other things
        names = {x for x in names if any(re.search(rf"(`|agent\.){x}\(", page) for page in MANUAL)}
    return {
        x: getattr(kind, x)
        for x in sorted(names)
        if x[0] != "_" and inspect.isfunction(inspect.unwrap(own[x]))
    }


def surface():
    for module in modules():
        for name in (x for x in getattr(module, "__all__", ()) if x in SHOWN):
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            is_class = inspect.isclass(value) and value is not jaxrl.InputError
            yield full + (signature(value) if is_class or inspect.isfunction(value) else "")
            for member, function in methods(value).items() if is_class else ():
                yield f"{full}.{member}{signature(function)}"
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
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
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
