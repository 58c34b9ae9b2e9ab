"""A Python function as a kernel."""

import functools
import platform
from collections.abc import Callable
from typing import Any

from .. import cuda, pytorch
from ..arrays import arrays_in
from ..values import digest
from .base import Kernel, Launch
from .identity import describe


class Call(Kernel):
    """`function(*args)`: a library call to compete with, a layout conversion, or host code.

    It must write its results into arrays; what it returns is ignored. Arrays that it reaches
    through its closure or globals are copied and checked like those in `args`.
    """

    picks_streams = True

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
        tensors = self._tensors()
        settings = pytorch.unusual_settings(any(t.is_cpu for t in tensors)) if tensors else {}
        return {"python": platform.python_version(), **settings}

    def uses_tf32(self, binary: bytes) -> bool:
        singles = [t for t in self._tensors() if pytorch.dtype_name(t.dtype) == "float32"]
        return any(tensor.is_cuda for tensor in singles) and pytorch.multiplies_in_tf32()

    def bind(self, binary: bytes) -> Launch:
        return functools.partial(self.function, *self.args)

    def run(self, memo: dict[Any, Any], stream: Any = None) -> None:
        if stream is None:
            self.function(*self.args)
        else:
            cuda.on_stream(stream, self.function, *self.args)

    def recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.function,), {}

    def _tensors(self) -> list[Any]:
        return list(filter(pytorch.is_tensor, arrays_in([self.args, self.roles])))
