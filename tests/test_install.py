"""The product as a newcomer meets it: installed elsewhere, and run outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from .helpers import ROOT, command, exported

EXTRAS = ["cuda.tile", "cupy", "triton", "ray"]


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
def test_the_installed_package_runs_the_demo_and_a_users_script(origin, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
        [wanted] = source.glob("dist/*.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for words in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            run("git", *words, cwd=source)
        wanted = f"git+{source.as_uri()}"
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, wanted)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"costmodel", "bin"}

    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import costmodel; print(costmodel)", **outside)
    assert (site / "costmodel/models/matmul.zip").exists()
    if origin == "wheel":  # as if with no extras
        (site / "sitecustomize.py").write_text(
            f"import sys; sys.modules |= dict.fromkeys({EXTRAS})"
        )
        printed = run(site / "bin" / "costmodel", "demo", "--k", "1", **outside)
        assert "spread out" not in printed, "a shipped model ranks even the first picks"
        for wanted_text in ("winner ", "x over the default", "compiled  2 of ", "predicted rank"):
            assert printed.count(wanted_text) >= 3
        assert len(exported()) >= 6
    assert "best" in run(sys.executable, source / "examples" / "transpose.py", **outside)


def test_doctor(monkeypatch):
    status, printed = command("doctor")
    assert status == 0 and "built and ran a kernel with OpenMP" in printed
    monkeypatch.setenv("CC", "no-such-compiler")
    status, printed = command("doctor")
    assert status == 1 and "FAILED  the C compiler 'no-such-compiler'" in printed
