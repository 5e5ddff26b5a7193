"""Runs each block of the tutorials and the guides in its page's order. Only commands are shortened.

test_tutorial.py has the second tutorial, which kills one of its commands.
"""

import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "docs/index.md", ROOT / "docs/tutorials/first.md", *ROOT.glob("docs/guides/*.md")]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
SHORTER = {
    "train": "--steps 8192",
    "sweep": "--steps 4096",
    "tune": "--steps 4096 --trials 2 --fresh-seeds 2",
}


def blocks(page):
    """Returns each block's language, the name of any file that it is, and its text."""
    return re.findall(r'(?s)```(\w+)(?: title="(.*?)")?\n(.*?)```', page.read_text("utf-8"))


def run(cli, line):
    program, command, *rest = shlex.split(line)
    if program == "pip":  # .ci/run installs from a path
        assert (command, rest) == ("install", ["PATH/jaxrl"])
    else:
        assert program == "jaxrl"
        cli(command, *rest, SHORTER.get(command, ""), code=0)


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_a_page_runs(page, cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in ((name, text) for x in PAGES for _, name, text in blocks(x) if name):
        Path(name).write_text(text, "utf-8")
        sys.modules.pop(Path(name).stem, None)
    names = {"__name__": "__main__"}
    for language, name, text in blocks(page):
        assert language in ("python", "sh")
        if language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                run(cli, line)
        elif not name:
            exec(compile(text, page.name, "exec"), names)


def test_the_extras_that_the_manual_names_exist():
    text = " ".join(x.read_text("utf-8") for x in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")))
    named = re.findall(r"the extra `(\w+)`", " ".join(text.split()))
    named += ",".join(re.findall(r"jaxrl\[(.*?)\]", text)).split(",")
    assert len(named) > 5 and set(named) <= EXTRAS.keys()


def test_the_readme_shows_the_home_pages_script():
    ((*_, script),) = blocks(ROOT / "docs/index.md")
    assert script in (ROOT / "README.md").read_text("utf-8")
