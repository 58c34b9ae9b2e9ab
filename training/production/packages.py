"""The pinned packages. Their files are read where they lie, and none is installed or imported."""

import ast
import functools
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton
import triton.language as tl

FOLDER = Path(__file__).parents[2] / "build/production"
WHEELS = {"vllm": "0.36.0", "sglang": "1.0.1"}
# gemlite has no wheel, so pip runs its set-up to download it. That of this file only declares it.
_GEMLITE = "0.6.0.post2", "95c32b3d5ff10f6b08673ad08af1940d615fac01350be3e3c21b74eae01260e9"


def fetch() -> None:
    """Unpack each package that is not there yet."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in (name for name in (*WHEELS, "gemlite") if not (FOLDER / name).exists()):
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            found = _wheel(name, Path(scratch)) if name in WHEELS else _gemlite(Path(scratch))
            found.rename(FOLDER / name)


def _download(folder: Path, *wanted: str) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"--dest={folder}"]
    subprocess.run([*pip, *wanted], check=True)


def _wheel(name: str, folder: Path) -> Path:
    _download(folder, "--only-binary=:all:", f"{name}=={WHEELS[name]}")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [n for n in wheel.namelist() if n.endswith((".py", ".json"))])
    return folder / name


def _gemlite(folder: Path) -> Path:
    version, checksum = _GEMLITE
    (pinned := folder / "pinned.txt").write_text(f"gemlite=={version} --hash=sha256:{checksum}")
    _download(folder, f"--requirement={pinned}")
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    return folder / f"gemlite-{version}" / "gemlite"


@functools.cache
def kernels_in(*files: str, **names: Any) -> dict[str, Any]:
    """The Triton functions of these files, without their tuners and heuristics."""
    scope = {"triton": triton, "tl": tl, "__name__": files[-1].partition("/")[0], **names}

    def is_kernel(node: ast.FunctionDef) -> bool:
        node.decorator_list = [d for d in node.decorator_list if "triton.jit" in ast.unparse(d)]
        return bool(node.decorator_list)

    for file in files:
        _define(file, is_kernel, scope)
    return scope


def function_in(file: str, name: str, **names: Any) -> Callable[..., Any]:
    """A plain function, which sees only these global names."""
    _define(file, lambda node: node.name == name, names)
    return names[name]


def _define(file: str, is_wanted: Callable[[ast.FunctionDef], bool], scope: dict[str, Any]) -> None:
    """Of two definitions under an `if`, the first is taken."""
    module, found = ast.parse((FOLDER / file).read_bytes()), {}
    for top in module.body:
        for node in top.body if isinstance(top, ast.If) else [top]:
            if isinstance(node, ast.FunctionDef) and is_wanted(node):
                found.setdefault(node.name, node)
    module.body = list(found.values())
    exec(compile(module, FOLDER / file, "exec"), scope)
