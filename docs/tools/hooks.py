"""What MkDocs does for our site beyond its own work. The site needs no other host's files."""

import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Adds the changelog, and a page for each example."""
    pages = {"changelog.md": (ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")}
    for path in sorted(ROOT.glob("docs/examples/*.py")):
        code = path.read_text("utf-8")
        pages[f"examples/{path.stem}.md"] = f"# {path.name}\n\n```python\n{code}```\n"
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown: str, **_: object) -> str:
    """Links examples to their pages, and turns the formulas that GitHub renders into MathML."""
    markdown = re.sub(r"(examples/\w+)\.py\)", r"\1.md)", markdown)
    return re.sub(r"(?s)```math\n(.*?)```", _formula, markdown)


def _formula(found: re.Match) -> str:
    mathml = convert(found[1], display="block")
    if "\\" in mathml:
        raise ValueError(f"latex2mathml lacks a command in {found[1]}")
    return f'<div class="formula">{mathml}</div>'
