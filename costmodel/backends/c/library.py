"""A built C kernel as bytes: one line of JSON with its parameters, then the shared object."""

import ctypes
import functools
import json
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

from .prototype import Parameter


def pack(parameters: Sequence[Parameter], shared_object: bytes) -> bytes:
    return json.dumps(parameters).encode() + b"\n" + shared_object


def parameters_of(binary: bytes) -> list[Parameter]:
    return [Parameter(*fields) for fields in json.loads(binary[: binary.index(b"\n")])]


@functools.lru_cache(maxsize=256)
def load(binary: bytes, entry: str, returns: Any = None) -> Callable[..., Any]:
    # A fast-math library switches denormals off for the whole thread as it loads.
    libm, float_state = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    libm.fegetenv(float_state)
    with tempfile.NamedTemporaryFile(prefix="kernel-", suffix=".so") as file:
        file.write(binary.partition(b"\n")[2])
        file.flush()
        loaded = ctypes.CDLL(file.name)
    libm.fesetenv(float_state)
    try:
        function = loaded[entry]
    except AttributeError:
        raise OSError(f"{entry!r} is not exported; it must not be static or inline") from None
    function.restype = returns
    return function
