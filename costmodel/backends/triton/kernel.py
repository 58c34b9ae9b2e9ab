"""The description of a Triton kernel."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ... import cuda
from ...arrays import arrays_in
from ...values import fields_of, normalise
from .. import binary as binaries
from .. import cubin
from ..base import Builder, Kernel, Launch
from . import adapter


class TritonKernel(Kernel):
    """A `@triton.jit` function. `meta` is a mapping or a `triton.Config`.

    It has the keywords of a launch: constants, `num_warps`, `num_stages` and so on. As in Triton,
    `grid` may be a function of the arguments by name.
    """

    def __init__(
        self,
        kernel: Any,
        *,
        grid: Sequence[int] | int | Callable[[dict[str, Any]], Sequence[int]],
        meta: Any = None,
        **args_and_roles: Any,
    ) -> None:
        adapter.check_kernel(kernel)
        super().__init__(**args_and_roles)
        if getattr(meta, "pre_hook", None):
            raise ValueError("a Config's pre_hook is not run; clear arrays with zeroed= or a Call")
        fields: Mapping[str, Any] = {} if meta is None else fields_of(meta)
        self.kernel, self.meta = kernel, {name: fields[name] for name in fields}
        if any(True for _ in arrays_in(self.meta)):
            raise ValueError("arrays belong in args, not in meta")
        if callable(grid):
            grid = grid(self.meta | self._arguments())
        self.grid = cubin.as_extents("grid", grid, 0)

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__qualname__)

    def identity(self) -> dict[str, Any]:
        meta = {name: normalise(value) for name, value in self.meta.items()}
        return {"source": self.kernel.cache_key, "grid": self.grid, "flags": [], "meta": meta}

    def launch_settings(self) -> dict[str, Any]:
        return {"grid": self.grid, "meta": self.identity()["meta"] | dict.fromkeys(self._options())}

    def toolchain(self) -> dict[str, str]:
        return {"triton": adapter.triton().__version__}

    def check_devices(self, devices: set[str]) -> None:
        cubin.require_gpu_arrays(f"the Triton kernel {self.name!r}", devices)

    def build(self, builder: Builder) -> bytes:
        # Triton keeps its own cache of builds.
        arguments = {name: adapter.without_data(v) for name, v in self._arguments().items()}
        job = (self.kernel, arguments, self._options(), builder.target.arch)
        binary = builder.call(adapter.compile_kernel, *job)
        cubin.refuse_if_too_large(self.resources(binary), builder.target, self.grid)
        return binary

    def resources(self, binary: bytes) -> dict[str, int]:
        about = binaries.about(binary)
        found = cubin.resources_of(binaries.code(binary), about["symbol"])
        shared_bytes = found["shared_bytes"] + about["shared_bytes"]
        return found | {"shared_bytes": shared_bytes, "threads": about["threads"]}

    def bind(self, binary: bytes) -> Launch:
        about, scratch = binaries.about(binary), None
        if about["scratch_bytes"]:
            scratch = cuda.cupy().empty(about["scratch_bytes"] * math.prod(self.grid), np.uint8)
        values = list(adapter.values_of(about["types"], list(self._arguments().values())))
        values += [
            ctypes.c_void_p(None if scratch is None else scratch.data.ptr),
            ctypes.c_void_p(),
        ]
        block, kernel = (about["threads"], 1, 1), (binaries.code(binary), about["symbol"])
        launch = cubin.bind(*kernel, self.grid, block, about["shared_bytes"], values)
        return lambda _alive=scratch: launch()  # type: ignore[misc]

    def recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.kernel,), {"grid": self.grid, "meta": self.meta}

    def _specialisation(self) -> Any:
        return adapter.specialisation(self.kernel, self._arguments())

    def _arguments(self) -> dict[str, Any]:
        return adapter.named(self.kernel, self.args, self.meta)

    def _options(self) -> dict[str, Any]:
        return {n: value for n, value in self.meta.items() if n not in self.kernel.arg_names}
