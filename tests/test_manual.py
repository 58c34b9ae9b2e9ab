"""The manual's examples run, its links lead somewhere, and it names all that is public."""

import ast
import re

import pytest

import costmodel as cm

from .helpers import ROOT, finished

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("[dm]*[as]/*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_runs(name, script):
    for module in re.findall(r"^import (cuda.tile|torch|triton)", EXAMPLES[name], re.MULTILINE):
        pytest.importorskip(module)
    assert "Warning" not in finished(script(EXAMPLES[name]))


def test_links_and_public_names():
    for page in PAGES:
        for link in re.findall(r"(?<!\[grid)\]\((?!http)([\w./-]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in cm.__all__ if name not in manual or not getattr(cm, name)] == []


def test_no_module_imports_a_private_name_from_another():
    """ruff's rule for this lets imports within one package pass."""
    for path in (ROOT / "costmodel").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert not [a.name for a in node.names if re.match("_[^_]", a.name)], path
