"""The manual's examples run, its links lead somewhere, and the package keeps its shape."""

import ast
import graphlib
import re
import shutil

import pytest

import costmodel as cm
from costmodel.store import Store

from .helpers import ROOT, command, finished

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("[dm]*[as]/*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_runs(name, script):
    if "cuda.tile" in EXAMPLES[name]:
        pytest.importorskip("cuda.tile")
    assert "Warning" not in finished(script(EXAMPLES[name]))


def test_links_and_public_names():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([\w./]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in cm.__all__ if name not in manual or not getattr(cm, name)] == []


def test_no_packages_import_each_other():
    imports = {}
    for path in (ROOT / "costmodel").rglob("*.py"):
        parts = path.relative_to(ROOT / "costmodel").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                names = [node.module] if node.module else [alias.name for alias in node.names]
                imports.setdefault(parts[0], set()).update(name.split(".")[0] for name in names)
    assert "tune" in graphlib.TopologicalSorter(imports).static_order()


def test_a_version_1_store_opens_whole(tmp_path):
    path = shutil.copy(ROOT / "tests/fixtures/store-v1.sqlite", tmp_path)
    with Store(path) as store:
        runs, [(_, winner)], [choice] = list(store.runs()), store.winners(), store.choices()
    assert sorted((run.config["step"], run.status) for run in runs) == [
        (1, "ok"),
        (2, "wrong_result"),
        (3, "compile_error"),
    ]
    assert winner.config == choice.config == {"step": 1} and runs[0].problem.target.kind == "cpu"
    assert command("reproduce", "--store", path)[0] == 0
    assert command("report", "--store", path, "--out", tmp_path / "page.html")[0] == 0
    assert "1 winners" in command("deploy", "--store", path, "--out", tmp_path / "winners.json")[1]
