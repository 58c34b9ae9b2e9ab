"""A Python function as a kernel."""

import functools
import platform
from collections.abc import Callable
from typing import Any

from ..values import digest
from .base import Kernel, Launch
from .identity import describe


class Call(Kernel):
    """`function(*args)`: a library call to compete with, a layout conversion, or host code.

    It must write its results into arrays; what it returns is ignored. Arrays that it reaches
    through its closure or globals are copied and checked like those in `args`.
    """

    def __init__(self, function: Callable[..., object], **args_and_roles: Any) -> None:
        if not callable(function):
            raise TypeError(f"Call needs a function, not {function!r:.80}")
        super().__init__(**args_and_roles)
        self.function = function

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__qualname__", None) or type(function).__qualname__

    def identity(self) -> dict[str, Any]:
        return {"source": digest(describe(self.function))}

    def toolchain(self) -> dict[str, str]:
        return {"python": platform.python_version()}

    def bind(self, binary: bytes) -> Launch:
        return functools.partial(self.function, *self.args)

    def run(self, memo: dict[Any, Any]) -> None:
        self.function(*self.args)

    def recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.function,), {}
