"""Gathers what a GPU host with no network lacks, as two uploads; and unpacks them there.

It needs nothing but Python and pip.
"""

import io
import lzma
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
KIT = ROOT / ".gpu-kit"
FIRST, SECOND, UNPACKED = KIT / "1", KIT / "2", KIT / "unpacked"
PYTHON = "3.12"
# The host has these, and what they need. Nothing in the checks draws a chart.
HOST = ["torch==2.11.*", "triton==3.6.*", "cupy-cuda13x==14.2.*", "numpy", "scipy", "pytest"]
_LEFT_OUT = {"numpy", "scipy", "pytest", "pluggy", "iniconfig", "matplotlib"}
_FOR_TESTS = ("hypothesis", "pytest-timeout")
# Those that the patch is tried on, without what they need: torch, Triton and packaging.
LIBRARIES = ["fla-core==0.6.2", "liger-kernel==0.8.7", "einops==0.8.2"]
_COMPILER = ("bin/tileiras", "bin/ptxas", "lib/libnvvm.so.4")
_ARCHIVE = "compiler.tar.xz.part"
# An upload has 64 MiB, and the checkout travels with it.
LARGEST_UPLOAD = 52 << 20
# The three programs have much code in common, which only a large dictionary finds.
_FILTERS = [
    {"id": lzma.FILTER_X86},
    {"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 192 << 20, "nice_len": 128, "depth": 8},
]


def gather() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    # pip would read markers for this machine, so the one for Linux is taken here.
    wanted = [r.partition(";")[0] for r in project["dependencies"] if "!= 'linux'" not in r]
    wanted += [r for r in extras["dev"] if _name(r) in _FOR_TESTS]
    shutil.rmtree(KIT, ignore_errors=True)
    with tempfile.TemporaryDirectory() as name:
        wheels = _download(
            [r for r in wanted if _name(r) not in _LEFT_OUT] + extras["cutile"], name
        )
        FIRST.mkdir(parents=True)
        _download(["--no-deps", *LIBRARIES], str(FIRST))
        for wheel in wheels:
            if _name(wheel.name.partition("-")[0]) not in _LEFT_OUT and "nvidia" not in wheel.name:
                shutil.copy(wheel, FIRST)
        print("Packing cuTile's compiler, which takes a few minutes.", flush=True)
        archive = _packed([wheel for wheel in wheels if "nvidia" in wheel.name])
    SECOND.mkdir()
    (FIRST / _ARCHIVE).write_bytes(archive[LARGEST_UPLOAD:])
    (SECOND / _ARCHIVE).write_bytes(archive[:LARGEST_UPLOAD])
    for upload, use in [(FIRST, "all but cuTile"), (SECOND, "cuTile's compiler")]:
        size = sum(file.stat().st_size for file in upload.iterdir())
        print(f"{upload.relative_to(ROOT)}: {size / 2**20:.1f} MiB, for {use}")
        if size > LARGEST_UPLOAD:
            sys.exit(f"error: that is over the limit of {LARGEST_UPLOAD >> 20} MiB")


def unpack() -> dict[str, str]:
    """Whichever uploads are here. Gives the variables with which a process finds them."""
    libraries, programs = [ROOT], []
    if ".".join(map(str, sys.version_info[:2])) == PYTHON:
        for wheel in sorted(FIRST.glob("*.whl")):
            if not (mark := UNPACKED / wheel.name).exists():
                shutil.unpack_archive(wheel, UNPACKED / "site", "zip")
                mark.touch()
        libraries.append(UNPACKED / "site")
    elif FIRST.exists():
        print(f"skip  the kit's libraries: they are for Python {PYTHON}")
    parts = [SECOND / _ARCHIVE, FIRST / _ARCHIVE]
    if all(map(Path.exists, parts)):
        programs.append(_unpacked_compiler(parts))
    return {"PYTHONPATH": _before("PYTHONPATH", libraries), "PATH": _before("PATH", programs)}


def _download(requirements: list[str], folder: str) -> list[Path]:
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 35))]
    options = ["--only-binary=:all:", f"--python-version={PYTHON}", "--dest", folder]
    options += [f"--platform={tag}_x86_64" for tag in tags]
    pip = [sys.executable, "-m", "pip", "download", "--quiet"]
    subprocess.run([*pip, *options, *requirements], check=True)
    return sorted(Path(folder).glob("*.whl"))


def _packed(wheels: list[Path]) -> bytes:
    files = [zipfile.ZipFile(wheel) for wheel in wheels]
    with tarfile.open(fileobj=(plain := io.BytesIO()), mode="w") as archive:
        for name in _COMPILER:
            [content] = (f.read(n) for f in files for n in f.namelist() if n.endswith(f"/{name}"))
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return lzma.compress(plain.getbuffer(), filters=_FILTERS)


def _unpacked_compiler(parts: list[Path]) -> Path:
    script = UNPACKED / "bin/tileiras"
    if not script.exists():
        with tarfile.open(fileobj=io.BytesIO(b"".join(map(Path.read_bytes, parts)))) as archive:
            archive.extractall(UNPACKED / "compiler", filter="data")
        # With these set it would take ptxas and libnvvm from the host's toolkit, which is older.
        program = shlex.quote(str(UNPACKED / "compiler" / _COMPILER[0]))
        script.parent.mkdir(exist_ok=True)
        script.write_text(f'#!/bin/sh\nunset CUDA_HOME CUDA_PATH CUDA_ROOT\nexec {program} "$@"\n')
        script.chmod(0o755)
    return script.parent


def _before(variable: str, folders: list[Path]) -> str:
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def _name(requirement: str) -> str:
    return re.split(r"[^\w-]", requirement)[0].lower().replace("_", "-")


if __name__ == "__main__":
    gather()
