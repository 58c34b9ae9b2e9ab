"""Which backend runs a cuTile kernel, and with which options. Both hold for the whole process."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import Any

import numpy as np

from ...core.patching import override
from ...core.values import whole_number
from ...interop import cuda
from ...interop.arrays import arrays_in, device_index, layout_of
from . import adapter
from .cpu import CpuBackend
from .gpu import GpuBackend
from .protocol import Options, TileBackend, as_grid

_MOST_THREADS = 1024
BUILT_IN: dict[str, TileBackend] = {"cpu": CpuBackend(), "cuda": GpuBackend()}
_backends = dict(BUILT_IN)


class Current:
    """What `set_backend` and `backend_options` have set."""

    backend: TileBackend | None = None
    options: Options = MappingProxyType({})


def register_backend(name: str, backend: TileBackend) -> None:
    """Make a backend known to `set_backend` and `CuTileKernel`."""
    if not isinstance(backend, TileBackend):
        raise TypeError(f"a backend must be an instance of a TileBackend, not {backend!r:.80}")
    if not isinstance(name, str) or name in (*BUILT_IN, "auto", ""):
        raise ValueError(f"a backend needs a name of its own, not {name!r}")
    _backends[name] = backend


def set_backend(backend: str | TileBackend | None) -> AbstractContextManager[Any]:
    """Choose the backend for cuTile launches, from now on or for a `with` block.

    It is "cpu", "cuda" or a registered backend. None or "auto" picks by the arrays' device.
    """
    return override(Current, backend=None if backend in (None, "auto") else named(backend))


def backend_options(*, threads: int | None = None, **others: Any) -> AbstractContextManager[Any]:
    """Set the options of cuTile launches, from now on or for a `with` block.

    `threads` is for the CPU, where None means all cores. Other keywords go to your own backends.
    """
    if threads is not None and whole_number("threads", threads, least=1) > _MOST_THREADS:
        raise ValueError(f"threads must be at most {_MOST_THREADS}, not {threads}")
    known = [*_backends.values(), Current.backend]
    if others and all(backend in (None, *BUILT_IN.values()) for backend in known):
        raise TypeError(f"the built-in backends have the option 'threads', not {min(others)!r}")
    return override(Current, options=others | ({"threads": int(threads)} if threads else {}))


def launch(
    grid: Sequence[int] | int, kernel: Any, args: Sequence[Any], *, stream: Any = None
) -> None:
    """Run a `@ct.kernel` once, on its arrays' device. On the CPU the call is synchronous."""
    extents = as_grid(grid)
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple of arguments, not {type(args).__name__}")
    first = args[0] if args else None
    if not Current.backend and (type(first) is np.ndarray or getattr(first, "is_cpu", False)):
        return BUILT_IN["cpu"].launch(extents, kernel, args, Current.options)
    layouts = [layout_of(array) for array in arrays_in(args)]
    devices = {layout.device for layout in layouts}
    backend = Current.backend or backend_for(devices)
    adapter.check_kernel(kernel)
    backend.check_devices(devices)
    if not (gpus := devices - {"cpu"}):
        return backend.launch(extents, kernel, args, Current.options)
    uses_torch = any(layout.is_torch for layout in layouts)
    job = extents, kernel, args, Current.options
    cuda.launch_on(device_index(min(gpus)), stream, uses_torch, lambda _: backend.launch(*job))


def backend_for(devices: set[str]) -> TileBackend:
    return BUILT_IN["cuda" if devices - {"cpu"} else "cpu"]


def named(backend: Any) -> TileBackend:
    if isinstance(backend, TileBackend):
        return backend
    if not isinstance(backend, str) or backend not in _backends:
        raise ValueError(f"there is no backend {backend!r}; choose from {', '.join(_backends)}")
    return _backends[backend]
