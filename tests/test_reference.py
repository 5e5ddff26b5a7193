"""The reference's generated pages are those of today's code."""

import os
import runpy
from pathlib import Path

import pytest

from folders import TRAIN, read

DOCS = Path(__file__).parents[1] / "docs"
TOOL = runpy.run_path(DOCS / "tools" / "reference.py")
pytestmark = pytest.mark.slow


def test_the_pages_are_up_to_date():
    for name, text in TOOL["pages"]().items():
        if os.environ.get("JAXRL_TEST_PIN"):
            (DOCS / "reference" / name).write_text(text, "utf-8")
        assert (DOCS / "reference" / name).read_text("utf-8") == text


def test_all_that_a_run_writes_has_a_meaning(cli):
    cli(TRAIN, "--steps 128 --schedule lam=1:0.9 --out run")
    page = (DOCS / "reference" / "metrics.md").read_text("utf-8").replace("NAME", "lam")
    columns = Path("run/metrics.csv").read_text().splitlines()[0].split(",")
    assert [x for x in (*columns, *read("run/summary.json")) if f"`{x}`" not in page] == []
