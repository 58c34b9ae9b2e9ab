"""The description of a cuTile kernel."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...arrays import arrays_in, layout_of
from ...targets import Target
from ...values import digest
from .. import cubin
from ..base import Builder, Kernel, Launch
from ..identity import describe
from . import adapter, dispatch, packing, signature
from .protocol import Options, TileBackend, as_grid


class CuTileKernel(Kernel):
    """A `@ct.kernel` with its grid. `hints` are the keywords of its `replace_hints`.

    It runs where its arrays live. `backend` and `options` take the place of what `set_backend`
    and `backend_options` have set.
    """

    def __init__(
        self,
        kernel: Any,
        *,
        grid: Sequence[int] | int,
        hints: Mapping[str, Any] | None = None,
        backend: str | TileBackend | None = None,
        options: Options | None = None,
        **args_and_roles: Any,
    ) -> None:
        adapter.check_kernel(kernel)
        super().__init__(**args_and_roles)
        self.grid = as_grid(grid)
        self.kernel = kernel.replace_hints(**hints) if hints else kernel
        devices = {layout_of(array).device for array in arrays_in(self.args)}
        self.backend = dispatch.named(backend) if backend else dispatch.backend_for(devices)
        # On a GPU the build reaches the launch through cuTile's cache on the same host.
        self.is_portable = self.backend is not dispatch.BUILT_IN["cuda"]
        self.options = dict(dispatch.current_options() if options is None else options)

    @property
    def name(self) -> str:
        return adapter.function_of(self.kernel).__qualname__

    def identity(self) -> dict[str, Any]:
        function = adapter.function_of(self.kernel)
        settings = adapter.hints_of(self.kernel) | self.options
        return {
            "source": digest(describe([function, function.__annotations__])),
            "grid": self.grid,
            "flags": [f"{name}={value}" for name, value in settings.items()],
        }

    def launch_settings(self) -> dict[str, Any]:
        is_built_in = self.backend in dispatch.BUILT_IN.values()
        return (
            {"grid": self.grid, "options": repr(self.options)} if is_built_in else self.identity()
        )

    def resources(self, binary: bytes) -> dict[str, int]:
        return cubin.resources_of(binary) if self.backend is dispatch.BUILT_IN["cuda"] else {}

    def estimate(self, target: Target) -> float | None:
        from ...compiler.adapter import lower
        from ...compiler.passes.census import take_census
        from ...features import roofline

        function = lower(
            self.kernel, signature.for_cpu(self.kernel, signature.without_data(self.args))
        )
        words = packing.known_words(self.args, adapter.annotations_of(self.kernel))
        return roofline.estimate(take_census(function, words, self.grid), target)

    def toolchain(self) -> dict[str, str]:
        return self.backend.toolchain(self.options)

    def check_devices(self, devices: set[str]) -> None:
        self.backend.check_devices(devices)

    def build(self, builder: Builder) -> bytes:
        return self.backend.build(self.kernel, self.args, builder)

    def bind(self, binary: bytes) -> Launch:
        return self.backend.bind(binary, self.grid, self.kernel, self.args, self.options)

    def run(self, memo: dict[Any, Any]) -> None:
        # Builds are kept by kernel object, and a factory may make a new one for every call.
        last = memo.get(CuTileKernel)
        if not last or last[0] is not self.kernel:
            code = adapter.function_of(self.kernel), adapter.hints_of(self.kernel)
            described = describe([*code, code[0].__annotations__])
            if not last or last[1] != described:
                last = memo[CuTileKernel] = self.kernel, described
        self.backend.launch(self.grid, last[0], self.args, self.options)

    def recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        names = {id(backend): name for name, backend in dispatch.BUILT_IN.items()}
        backend = names.get(id(self.backend), self.backend)
        return (self.kernel,), {"grid": self.grid, "backend": backend, "options": self.options}
