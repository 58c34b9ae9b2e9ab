"""Loading a built C kernel."""

import ctypes
import functools
import tempfile
from collections.abc import Callable
from typing import Any

from .. import binary as binaries
from .prototype import Parameter


def parameters_of(binary: bytes) -> list[Parameter]:
    return [Parameter(*fields) for fields in binaries.about(binary)]


@functools.lru_cache(maxsize=256)
def load(binary: bytes, entry: str, returns: Any = None) -> Callable[..., Any]:
    # A fast-math library switches denormals off for the whole thread as it loads.
    libm, float_state = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    libm.fegetenv(float_state)
    with tempfile.NamedTemporaryFile(prefix="kernel-", suffix=".so") as file:
        file.write(binaries.code(binary))
        file.flush()
        loaded = ctypes.CDLL(file.name)
    libm.fesetenv(float_state)
    try:
        function = loaded[entry]
    except AttributeError:
        raise OSError(f"{entry!r} is not exported; it must not be static or inline") from None
    function.restype = returns
    return function
