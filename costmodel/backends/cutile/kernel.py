"""The description of a cuTile kernel."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...core.cache import keep
from ...core.values import digest
from ...interop import cuda
from ...interop.arrays import arrays_in, layout_of
from ...structure import LaunchDescriptor
from .. import Builder, Kernel, Launch, cubin
from ..fingerprint import fingerprint
from ..functions import positional_names, text_of
from . import adapter, dispatch, gpu
from .cpu import CpuBackend
from .protocol import Options, TileBackend, as_grid

_GPU = dispatch.BUILT_IN["cuda"]
_EXACT = {int, bool, float, str}
_valid_hints: set[str] = set()
_by_code: dict[Any, tuple[Any, Any]] = {}  # user's kernel -> (its code, the kernel to launch)


class CuTileKernel(Kernel):
    """A `@ct.kernel` with its grid. `hints` are the keywords of its `replace_hints`.

    It runs on the device that holds its arrays. `backend` and `options` override what
    `set_backend` and `backend_options` have set.
    """

    def __init__(
        self,
        kernel: Any,
        *,
        grid: Sequence[int] | int,
        hints: Mapping[str, Any] | None = None,
        backend: str | TileBackend | None = None,
        options: Options | None = None,
        args: Sequence[Any] = (),
        outputs: Any = (),
        inouts: Any = (),
        scratch: Any = (),
        zeroed: Any = (),
        returns: Any = None,
    ) -> None:
        adapter.check_kernel(kernel)
        if type(args) is tuple:
            self.args, self.returns, self.roles = args, returns, (outputs, inouts, scratch, zeroed)
        else:
            super().__init__(args, outputs, inouts, scratch, zeroed, returns)
        self.grid = as_grid(grid)
        # Under @autotune one is made for every call, so the rest is worked out only when needed.
        chosen = dispatch.named(backend) if backend else dispatch.Current.backend
        self._given = kernel, {**hints} if hints else None, chosen
        self.options = dispatch.Current.options if options is None else dict(options)
        if hints and (text := repr(hints)) not in _valid_hints:
            self.kernel = kernel.replace_hints(**hints)
            _valid_hints.add(text)

    @functools.cached_property
    def kernel(self) -> Any:
        kernel, hints, _ = self._given
        return kernel.replace_hints(**hints) if hints else kernel

    @functools.cached_property
    def backend(self) -> TileBackend:
        devices = {layout_of(array).device for array in arrays_in(self.args)}
        return self._given[2] or dispatch.backend_for(devices)

    @property
    def is_portable(self) -> bool:  # type: ignore[override]
        """Not on a GPU, where `ct.launch` finds the build in this host's cuTile cache."""
        return self.backend is not _GPU

    @property
    def picks_streams(self) -> bool:  # type: ignore[override]
        return self.backend not in dispatch.BUILT_IN.values()

    @property
    def takes_numpy(self) -> bool:  # type: ignore[override]
        return self.backend is dispatch.BUILT_IN["cpu"]

    @property
    def name(self) -> str:
        return adapter.function_of(self.kernel).__qualname__

    @property
    def module(self) -> str:
        return adapter.function_of(self._given[0]).__module__

    def written(self, memo: dict[Any, Any]) -> Sequence[Any]:
        from . import descriptors

        try:
            launch = self.launch_descriptor(memo)
            return descriptors.written_by(launch, self._given[0], self.args, memo)
        except Exception:  # its code cannot be read
            return super().written(memo)

    def identity(self) -> dict[str, Any]:
        function = adapter.function_of(self.kernel)
        settings = adapter.hints_of(self.kernel) | dict(self.options)
        return {
            "source": digest(fingerprint([function, function.__annotations__])),
            "grid": self.grid,
            "flags": [f"{name}={value}" for name, value in settings.items()],
        }

    def source_text(self) -> str:
        return text_of(adapter.function_of(self.kernel))

    def launch_settings(self) -> dict[str, Any]:
        if self.backend not in dispatch.BUILT_IN.values():
            return self.identity()
        return {"grid": self.grid, "options": repr(dict(self.options))}

    def machine_code(self, binary: bytes) -> bytes:
        return cubin.without_debugging(binary) if self.backend is _GPU else binary

    def resources(self, binary: bytes) -> dict[str, int]:
        return cubin.resources_of(binary) if self.backend is _GPU else {}

    def needs(self, builder: Builder) -> dict[str, int]:
        if builder.target.kind == "cpu":
            return super().needs(builder)
        return cubin.resources_of(gpu.compiled(self.kernel, self.args, builder))

    def launch_descriptor(self, memo: dict[Any, Any]) -> LaunchDescriptor:
        from . import descriptors

        return descriptors.launch_descriptor(*self._given[:2], self.args, self.grid, memo)

    def toolchain(self) -> dict[str, str]:
        return self.backend.toolchain(self.options)

    def check_devices(self, devices: set[str]) -> None:
        self.backend.check_devices(devices)

    def build(self, builder: Builder) -> bytes:
        return self.backend.build(self.kernel, self.args, builder)

    def uses_tf32(self, binary: bytes) -> bool:
        return self.backend.uses_tf32(binary)

    def bind(self, binary: bytes) -> Launch:
        return self.backend.bind(binary, self.grid, self.kernel, self.args, self.options)

    def run(self, memo: dict[Any, Any], stream: Any = None) -> None:
        kernel, backend = memo.get("kept") or memo.setdefault("kept", (self._kept(), self.backend))
        if backend is _GPU:
            if 0 not in self.grid:
                adapter.tile().launch(stream, self.grid, kernel, self.args)
        elif stream is None:
            backend.launch(self.grid, kernel, self.args, self.options)
        else:
            cuda.on_stream(stream, backend.launch, self.grid, kernel, self.args, self.options)

    def load(self, memo: dict[Any, Any]) -> None:
        """Only the CPU backend can load ahead. On a GPU, `ct.launch` does the loading."""
        kernel, backend = memo.setdefault("kept", (self._kept(), self.backend))
        if isinstance(backend, CpuBackend):
            backend.load(kernel, self.args)

    def parameters(self) -> Sequence[str]:
        return positional_names(adapter.function_of(self._given[0]))

    def constants(self) -> list[Any]:
        return [self.args[at] for at in self._constant_places()]

    def recogniser(self) -> Callable[[Any], bool]:
        given, code = self._given, self._code
        constants = ((at, self.args[at]) for at in self._constant_places())
        kinds = [(at, type(v), v if type(v) in _EXACT else fingerprint(v)) for at, v in constants]

        def recognises(other: Any) -> bool:
            own, args = other._given, other.args  # noqa: SLF001
            if own != given and (own[2] is not given[2] or other._code != code):  # noqa: SLF001
                return False
            for at, kind, value in kinds:
                if at >= len(args) or type(args[at]) is not kind:
                    return False
                if (args[at] if kind in _EXACT else fingerprint(args[at])) != value:
                    return False
            return True

        return recognises

    def _constant_places(self) -> list[int]:
        notes = adapter.annotations_of(self._given[0])[: len(self.args)]
        return [at for at, note in enumerate(notes) if _has_constant(note)]

    @property
    def _code(self) -> tuple[Any, ...]:
        given, hints, _ = self._given
        function = adapter.function_of(given)
        code = fingerprint([function, function.__annotations__])
        return code, adapter.hints_of(given), hints

    def _kept(self) -> Any:
        """The kernel object to launch, which is replaced whenever its code has changed.

        Builds are cached by kernel object, so the old one would miss a change to a global.
        """
        known = _by_code.get(self._given[0])
        if known is None or known[0] != self._code:
            known = self._code, self.kernel.replace_hints() if known else self.kernel
        return keep(_by_code, self._given[0], known, most=1024)[1]

    def recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        names = {id(backend): name for name, backend in dispatch.BUILT_IN.items()}
        backend = names.get(id(self.backend), self.backend)
        keywords = {"grid": self.grid, "backend": backend, "options": dict(self.options)}
        return (self.kernel,), keywords


def _has_constant(note: Any) -> bool:
    parts = getattr(note, "items", None) or [getattr(note, "each", note)]
    return any(getattr(p, "constant", False) if p is note else _has_constant(p) for p in parts)
