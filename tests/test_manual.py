"""The manual's examples run, its links lead somewhere, and all that is public has a docstring."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import costmodel as cm

from .helpers import ROOT, finished

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("[dm]*[as]/*.md"))]
EXAMPLES = {
    page.name: code
    for page in PAGES
    if (code := "".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
}


@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() - {"tutorial.md"}))
@pytest.mark.slow
def test_each_pages_examples_run(name, script):
    for module in re.findall(r"^import (cuda.tile|torch|triton)", EXAMPLES[name], re.MULTILINE):
        pytest.importorskip(module)
    assert "Warning" not in finished(script(EXAMPLES[name]))


@pytest.mark.slow
def test_the_tutorial_word_for_word(tmp_path):
    pytest.importorskip("cuda.tile")
    text = (ROOT / "docs/tutorial.md").read_text()
    for code, name in re.findall(r"```python\n(# (\S+)\n.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(code)
    commands = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    how = {"cwd": tmp_path, "env": os.environ | path, "capture_output": True, "text": True}
    done = subprocess.run(["sh", "-ec", commands], **how)
    assert done.returncode == 0 and not done.stderr, done.stdout + done.stderr
    assert "4 of 15 configs (4 ok)" in done.stdout
    assert done.stdout.count("from the winners file") == 4


@pytest.mark.slow
def test_the_notebook_runs():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbclient.execute(nbformat.read(ROOT / "examples/research.ipynb", as_version=4))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert "2 of 6 configs" in outputs[-1].text


def test_links_lead_somewhere_and_public_names_have_docstrings():
    """`make docs` also follows the anchors, but only within docs/."""
    for page in PAGES:
        for link in re.findall(r"(?<!\[grid)\]\((?!http)([\w./-]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
    assert [name for name in cm.__all__ if not getattr(cm, name).__doc__] == []


def test_no_module_imports_a_private_name_from_another():
    """ruff's rule for this lets imports within one package pass."""
    for path in (ROOT / "costmodel").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert not [a.name for a in node.names if re.match("_[^_]", a.name)], path
