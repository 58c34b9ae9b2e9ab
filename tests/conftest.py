import os
import subprocess
import sys
import textwrap

import pytest
from hypothesis import settings

from .helpers import ROOT, leftovers

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def home(tmp_path, shared_cache, monkeypatch):
    """Every test has a store of its own, and must leave no process or temporary file behind."""
    home, temporary = tmp_path / "home", tmp_path / "tmp"
    home.mkdir()
    temporary.mkdir()
    (home / "cache").symlink_to(shared_cache)
    monkeypatch.setenv("COSTMODEL_HOME", str(home))
    monkeypatch.setenv("CUDA_TILE_CACHE_DIR", str(shared_cache.parent / "cutile"))
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", None)
    yield home
    assert not leftovers(home)
    assert not [*temporary.glob("costmodel-*"), *temporary.glob("kernel-*")]


@pytest.fixture
def empty_cache(home):
    (home / "cache").unlink()
    return home / "cache"


@pytest.fixture
def script(tmp_path):
    """Starts Python text as a program of its own."""

    def start(text, *args, **environment):
        path = tmp_path / "script.py"
        if not path.exists() or path.read_text() != textwrap.dedent(text):
            path.write_text(textwrap.dedent(text))
        return subprocess.Popen(
            [sys.executable, path, *map(str, args)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    return start
