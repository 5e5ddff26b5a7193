"""Pins the public names, their signatures and the flags. A line may be added, but none may go."""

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
from jaxrl.experiments.cli import dispatch as cli

ROOT = Path(__file__).parents[1]
PINNED = Path(__file__).with_name("surface.txt")


def modules():
    names = [x.name for x in pkgutil.walk_packages(jaxrl.__path__, "jaxrl.")]
    return [jaxrl, *(import_module(name) for name in names if "__" not in name)]


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [x.replace(annotation=x.empty) for x in parameters if x.name not in ("parent", "self")]
    text = re.sub(r"<function (\S+) at \w+>", r"\1", str(inspect.Signature(bare)))
    return re.sub(r"\(\s*# attributes[^)]*\)[^)]*\)", "()", text)  # Flax prints a module at length


def methods(kind):
    """Returns a class's own. Configs and gymnax environments promise only their constructors."""
    if "configs" in kind.__module__ or hasattr(kind, "step_env"):
        return {}
    own = vars(kind) | (vars(kind.__base__) if kind is jaxrl.Agent else {})
    hooks = vars(jaxrl.Stage) if issubclass(kind, jaxrl.Stage) and kind is not jaxrl.Stage else {}
    names = sorted(x for x in own.keys() - hooks - {"replace", "optimizer"} if x[0] != "_")
    return {x: getattr(kind, x) for x in names if inspect.isfunction(inspect.unwrap(own[x]))}


def surface():
    for module in modules():
        for name in getattr(module, "__all__", ()):
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            is_class = inspect.isclass(value) and value is not jaxrl.InputError
            yield full + (signature(value) if is_class or inspect.isfunction(value) else "")
            for member, function in methods(value).items() if is_class else ():
                yield f"{full}.{member}{signature(function)}"
    for command, kind in cli.COMMANDS.items():
        names = {field.name for field in dataclasses.fields(kind)} - {"log"} | {
            x[0] for x in cli._OWN_FLAGS
        }
        yield f"jaxrl {command}: {' '.join(sorted(x.replace('_', '-') for x in names))}"


def test_the_public_surface_is_the_pinned_one():
    found = list(dict.fromkeys(surface()))
    if os.environ.get("JAXRL_TEST_PIN"):
        PINNED.write_text("".join(f"{line}\n" for line in found))
    assert found == PINNED.read_text().splitlines()


@pytest.mark.parametrize(
    ("files", "barred"),
    [("jaxrl/[!_e]*/*.py", "envs|experiments"), ("envs/**/*.py", "experiments|agent|loop|stages")],
)
def test_imports_run_one_way(files, barred):
    texts = [file.read_text() for file in ROOT.glob(files)]
    assert len(texts) > 10
    assert not re.findall(rf"from jaxrl(?:\.| import .*)(?:{barred})\b", "".join(texts))


DOCUMENTED = sorted(
    {
        line
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for block in re.findall(r"(?s)```sh\n(.*?)```", page.read_text())
        for line in re.findall(r"\bjaxrl ([a-z][^#&\n]*)", block.replace("\\\n", ""))
    }
    - {"envs"}
)


@pytest.mark.parametrize("line", DOCUMENTED)
def test_the_flags_in_the_docs_exist(line):
    words = shlex.split(line.replace(" --tensorboard", ""))
    name = cli._command(words)
    assert cli.parse(cli.COMMANDS[name], words[len(name.split()) :]).command() == name
