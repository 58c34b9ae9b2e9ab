"""A stand-in for the parts of CuPy that costmodel uses, in host memory. It is no GPU."""

import os
from types import SimpleNamespace

_environment = SimpleNamespace(_log=lambda message: None)  # for CuPy's real driver binding

from . import cuda, gpu  # noqa: E402, F401
from .arrays import FUNCTIONS, asarray, empty, ndarray  # noqa: E402, F401

globals().update(FUNCTIONS)


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


if os.environ.get("DOUBLE_EMULATES"):
    from . import emulation

    emulation.install()
