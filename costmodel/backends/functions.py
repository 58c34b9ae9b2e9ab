"""Python code as the user's or a library's, and a function without its module."""

import csv
import functools
import inspect
import os
import site
import sysconfig
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

LIBRARY_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in (
        os.path.dirname(os.path.dirname(__file__)),
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)


def is_users(module: ModuleType | None) -> bool:
    """Whether a module is the user's own code, as opposed to an installed library."""
    file = getattr(module, "__file__", None) or ""
    return _is_users_file(file, getattr(module, "__name__", ""))


@functools.cache
def _is_users_file(file: str, module: str) -> bool:
    # A file with no folder is a library's stand-in for a module, as `torch.ops` is.
    if not file.endswith(".py") or not os.path.dirname(file) or file.startswith(LIBRARY_FOLDERS):
        return False
    path = Path(file)
    depth = module.count(".") + (path.name == "__init__.py")
    root = path.parents[min(depth, len(path.parents) - 1)]
    is_site = root.name in ("site-packages", "dist-packages")  # where some installers keep no list
    return not is_site and path.relative_to(root).as_posix() not in _installed_in(root)


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    """The files that an installer has put there, whatever the folder is called."""
    records = (record.read_text().splitlines() for record in folder.glob("*.dist-info/RECORD"))
    return {row[0] for record in records for row in csv.reader(record) if row}


def nameless_copy(function: FunctionType, annotations: dict[str, Any]) -> FunctionType:
    """A copy of a kernel's function cannot be imported, so it goes by value."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__name__, copy.__kwdefaults__ = function.__name__, function.__kwdefaults__
    copy.__annotations__ = annotations
    return copy


def positional_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # a builtin
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
