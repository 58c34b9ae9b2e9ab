"""What kernels in C and in CUDA C++ have in common."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...values import digest
from ..base import Kernel
from .compiler import local_inputs

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class SourceKernel(Kernel):
    def __init__(
        self,
        source: str | os.PathLike[str],
        entry: str,
        defines: Mapping[str, Any] | None,
        flags: Sequence[str] | str,
        **args_and_roles: Any,
    ) -> None:
        super().__init__(**args_and_roles)
        self.flags = shlex.split(flags) if isinstance(flags, str) else [str(f) for f in flags]
        if isinstance(source, os.PathLike):
            self.flags += self._searching(Path(source).absolute().parent)
            source = Path(source).read_text(encoding="utf-8-sig", errors="replace")
        if not isinstance(source, str):
            raise TypeError(f"source must be text or a Path, not {type(source).__name__}")
        self.source, self.entry, given = source, entry, defines or {}
        self.defines = {identifier("a define", name): _macro(given[name]) for name in given}

    def recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.source, self.entry), {"defines": self.defines, "flags": self.flags}

    def _searching(self, folder: Path) -> list[str]:
        return [f"-I{folder}"]

    def _code(self) -> dict[str, Any]:
        files = local_inputs(self.source, [*self.flags, *self.defines.values()])
        source = digest([self.source, files])
        return {"source": source, "entry": self.entry, "defines": self.defines, "flags": self.flags}

    def _options(self) -> list[str]:
        return [*(f"-D{name}={value}" for name, value in self.defines.items()), *self.flags]


def identifier(what: str, name: Any) -> str:
    if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
        raise ValueError(f"{what} must be named by a C identifier, not {name!r}")
    return name


def _macro(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_macro, value))
    return str(int(value) if isinstance(value, bool | np.bool_) else "" if value is None else value)
