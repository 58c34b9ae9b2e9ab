"""The description of a cuTile kernel."""

from collections.abc import Mapping, Sequence
from typing import Any

from ... import cuda
from ...errors import SetupError
from ...values import digest, whole_number
from ..base import Builder, Kernel, Launch
from ..identity import describe
from . import adapter, signature


class CuTileKernel(Kernel):
    """A `@ct.kernel` with its grid. `hints` are the keywords of its `replace_hints`."""

    def __init__(
        self,
        kernel: Any,
        *,
        grid: Sequence[int] | int,
        hints: Mapping[str, Any] | None = None,
        **args_and_roles: Any,
    ) -> None:
        if not isinstance(kernel, adapter.tile().kernel):
            raise TypeError(f"CuTileKernel needs a function under @ct.kernel, not {kernel!r:.80}")
        super().__init__(**args_and_roles)
        extents = grid if isinstance(grid, Sequence) else (grid,)
        if not 1 <= len(extents) <= 3:
            raise ValueError(f"grid must have one to three dimensions, not {grid!r}")
        self.grid = tuple(whole_number("each grid dimension", n, least=0) for n in extents)
        self.kernel = kernel.replace_hints(**hints) if hints else kernel

    @property
    def name(self) -> str:
        return adapter.function_of(self.kernel).__qualname__

    def identity(self) -> dict[str, Any]:
        function = adapter.function_of(self.kernel)
        return {
            "source": digest(describe([function, function.__annotations__])),
            "grid": self.grid,
            "flags": [f"{name}={value}" for name, value in adapter.hints_of(self.kernel).items()],
        }

    def toolchain(self) -> dict[str, str]:
        return adapter.versions()

    def check_devices(self, devices: set[str]) -> None:
        if "cpu" in devices:
            raise SetupError(
                f"the cuTile kernel {self.name!r} runs on an NVIDIA GPU, but got an array in host "
                "memory; pass CuPy arrays or CUDA tensors"
            )

    def build(self, builder: Builder) -> bytes:
        # The cubin also lands in cuTile's own disk cache, which is where `ct.launch` finds it.
        arguments = signature.without_data(self.args)
        return builder.call(signature.compile_cubin, self.kernel, arguments, builder.target.arch)

    def bind(self, binary: bytes) -> Launch:
        if 0 in self.grid:
            return lambda: None
        launch, current_stream = adapter.tile().launch, cuda.cupy().cuda.get_current_stream
        return lambda: launch(current_stream().ptr, self.grid, self.kernel, self.args)

    def recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.kernel,), {"grid": self.grid}
