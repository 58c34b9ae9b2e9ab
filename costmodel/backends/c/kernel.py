"""The description of a C kernel."""

import functools
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import TrialFailure
from ...targets import cpu
from ...values import digest
from ..base import Builder, Kernel, Launch
from . import compiler, library, prototype
from .arguments import convert

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class CKernel(Kernel):
    """The function `entry` in `source`, which is C text or the `Path` of a file.

    It is built with `-O3 -march=native -fopenmp`, then `flags`. Arrays arrive as pointers, and
    scalars are converted to the types in the function's prototype.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        entry: str,
        *,
        defines: Mapping[str, Any] | None = None,
        flags: Sequence[str] | str = (),
        **args_and_roles: Any,
    ) -> None:
        super().__init__(**args_and_roles)
        self.flags = shlex.split(flags) if isinstance(flags, str) else [str(f) for f in flags]
        if isinstance(source, os.PathLike):
            self.flags += ["-iquote", str(Path(source).absolute().parent)]
            source = Path(source).read_text(encoding="utf-8-sig", errors="replace")
        if not isinstance(source, str):
            raise TypeError(f"source must be C text or a Path, not {type(source).__name__}")
        self.source = source
        self.entry = _identifier("entry", entry)
        given = defines or {}
        self.defines = {_identifier("a define", name): _macro(given[name]) for name in given}

    @property
    def name(self) -> str:
        return self.entry

    def identity(self) -> dict[str, Any]:
        files = compiler.local_inputs(self.source, [*self.flags, *self.defines.values()])
        return {
            "source": digest([self.source, files]),
            "entry": self.entry,
            "defines": self.defines,
            "flags": [*compiler.BASE_FLAGS, *self.flags],
        }

    def toolchain(self) -> dict[str, str]:
        threads = {name: value for name, value in os.environ.items() if name.startswith("OMP_")}
        return {"cc": compiler.find().version, **threads}

    def check_devices(self, devices: set[str]) -> None:
        if devices - {"cpu"}:
            raise TypeError(f"the C kernel {self.entry!r} runs on the CPU, but got a GPU array")

    def fast_math(self) -> list[str]:
        return compiler.fast_math_in([*compiler.find().command, *self.flags], self.source)

    def build(self, builder: Builder) -> bytes:
        # -march=native makes the binary depend on this processor.
        key = [self.identity(), compiler.find().version, cpu.features(), builder.sanitize]
        binary = builder.cached(key, lambda: self._compile(builder))
        try:
            convert(self.entry, library.parameters_of(binary), self.args)
        except TypeError as error:
            raise TrialFailure("compile_error", str(error)) from error
        return binary

    def bind(self, binary: bytes) -> Launch:
        arguments = convert(self.entry, library.parameters_of(binary), self.args)
        return functools.partial(library.load(binary, self.entry), *arguments)

    def recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.source, self.entry), {"defines": self.defines, "flags": self.flags}

    def _compile(self, builder: Builder) -> bytes:
        options = [*(f"-D{name}={value}" for name, value in self.defines.items()), *self.flags]
        shared_object, preprocessed = compiler.compile_source(self.source, options, builder)
        return library.pack(prototype.parameters(preprocessed, self.entry), shared_object)


def _identifier(what: str, name: Any) -> str:
    if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
        raise ValueError(f"{what} must be named by a C identifier, not {name!r}")
    return name


def _macro(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_macro, value))
    return str(int(value) if isinstance(value, bool | np.bool_) else "" if value is None else value)
