"""The description of a Triton kernel."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...core.values import fields_of, normalise
from ...errors import TrialFailure
from ...interop.arrays import arrays_in
from ...structure import LaunchDescriptor
from ...targets import machine_of
from .. import Builder, Kernel, Launch, cubin
from .. import binary as binaries
from ..launching import LoadedFunction, remember
from . import adapter
from .descriptors import TritonDescriptors
from .effects import effects_of

_PLAIN = {int, float, bool, str, type(None)}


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
        fields = meta if type(meta) is dict else {} if meta is None else fields_of(meta)
        self.kernel, self.meta = kernel, {name: fields[name] for name in fields}
        is_plain = _PLAIN.issuperset(map(type, self.meta.values()))
        if not is_plain and any(True for _ in arrays_in(self.meta)):
            raise ValueError("arrays belong in args, not in meta")
        if callable(grid):
            grid = grid(self.meta | self._arguments())
        self.grid = cubin.as_extents("grid", grid, 0)

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__qualname__)

    @classmethod
    def of_launch(cls, kernel: Any, grid: Any, named: Mapping[str, Any]) -> "TritonKernel":
        """What `kernel[grid](**named)` launches."""
        named = {**adapter.defaults_of(kernel.fn), **named}
        options = {name: value for name, value in named.items() if name not in kernel.arg_names}
        args = tuple(named[name] for name in kernel.arg_names)
        return cls(kernel, grid=grid, args=args, meta=options)

    @property
    def module(self) -> str:
        return str(self.kernel.fn.__module__)

    def written(self, memo: dict[Any, Any]) -> Sequence[Any]:
        effects, named = effects_of(self.kernel, memo), self._arguments()
        arrays = {name: own for name in named if (own := list(arrays_in([named[name]])))}
        absent = {name for name, value in named.items() if value is None}
        names = arrays if effects.writes_unseen(set(arrays), absent) else effects.written
        return [array for name in names for array in arrays.get(name, ())]

    def identity(self) -> dict[str, Any]:
        meta = {name: normalise(value) for name, value in self.meta.items()}
        source = adapter.source_key(self.kernel)
        return {"source": source, "grid": self.grid, "flags": [], "meta": meta}

    def source_text(self) -> str:
        return str(self.kernel.src)

    def launch_settings(self) -> dict[str, Any]:
        return {"grid": self.grid, "meta": self.identity()["meta"] | dict.fromkeys(self._options())}

    def toolchain(self) -> dict[str, str]:
        return {"triton": adapter.triton().__version__}

    def check_devices(self, devices: set[str]) -> None:
        cubin.require_gpu_arrays(f"the Triton kernel {self.name!r}", devices)

    def build(self, builder: Builder) -> bytes:
        binary = self._compiled(builder)
        if not binaries.about(binary)["is_plain"]:
            raise TrialFailure(
                "compile_error",
                "clusters, cooperative and dependent launches, and descriptors made on the host "
                "are not supported",
            )
        cubin.refuse_if_too_large(self.resources(binary), builder.target, self.grid)
        return binary

    def machine_code(self, binary: bytes) -> bytes:
        return binaries.pack(binaries.about(binary), cubin.without_debugging(binaries.code(binary)))

    def resources(self, binary: bytes) -> dict[str, int]:
        return dict(binaries.about(binary)["resources"])

    def needs(self, builder: Builder) -> dict[str, int]:
        return self.resources(self._compiled(builder))

    def _compiled(self, builder: Builder) -> bytes:
        """Triton keeps its own cache of builds."""
        arguments = {name: adapter.without_data(v) for name, v in self._arguments().items()}
        arch = builder.target.arch or machine_of(builder.target).architecture
        return builder.call(adapter.compile_kernel, self.kernel, arguments, self._options(), arch)

    def launch_descriptor(self, memo: dict[Any, Any]) -> LaunchDescriptor:
        key = id(self.kernel), len(self.args), *self.meta
        if not (maker := memo.get(key)):
            maker = memo[key] = TritonDescriptors(self.kernel, len(self.args), list(self.meta))
        return maker.launch_descriptor(self.args, self.meta, self.grid)

    def uses_tf32(self, binary: bytes) -> bool:
        return bool(binaries.about(binary)["tf32"])

    def bind(self, binary: bytes) -> Launch:
        function, block, shared_bytes = self._function(binary)
        return function.bind(self.grid, block, shared_bytes)

    def run(self, memo: dict[Any, Any], stream: Any = None) -> None:
        given = self.kernel, self.meta, [*map(type, self.meta.values())]  # since 2 equals 2.0
        for known, function, block, shared in memo.get(TritonKernel, ()):
            if known == given and function.relaunch(self.args, self.grid, block, shared, stream):
                return
        function, block, shared = self.load(memo)
        function.launch(self.grid, block, shared, stream)

    def load(self, memo: dict[Any, Any]) -> tuple[LoadedFunction, cubin.Extents, int]:
        given = self.kernel, self.meta, [*map(type, self.meta.values())]
        kinds = adapter.specialisation(self.kernel, self._arguments())
        binary = self._built(memo, repr([self.identity() | {"grid": None}, kinds]))
        remember(memo, TritonKernel, (given, *(loaded := self._function(binary))))
        return loaded

    def parameters(self) -> Sequence[str]:
        return self.kernel.arg_names

    def constants(self) -> list[Any]:
        return [self.args[at] for at in self.kernel.constexprs if at < len(self.args)]

    def recogniser(self) -> Callable[[Any], bool]:
        given, is_same = self._given(), super().recogniser()
        return lambda other: other._given() == given or is_same(other)  # noqa: SLF001

    def _given(self) -> tuple[Any, ...]:
        values = [*self.meta.values(), *self.constants()]
        return self.kernel, self.meta, values, [*map(type, values)]  # since 2 equals 2.0

    def recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.kernel,), {"grid": self.grid, "meta": self.meta}

    def _function(self, binary: bytes) -> tuple[LoadedFunction, cubin.Extents, int]:
        """The loaded function, its block and its bytes of dynamic shared memory."""
        about, values, places = binaries.about(binary), [], {}  # type: ignore[var-annotated]
        arguments = self._arguments().values()
        for at, (kind, argument) in enumerate(zip(about["types"], arguments, strict=True)):
            if isinstance(kind, str) and kind != "constexpr":
                places[at] = len(values)
            values += adapter.values_of([kind], [argument])
        values += ctypes.c_void_p(), ctypes.c_void_p()  # Triton's two scratch pointers
        code = binaries.code(binary), about["symbol"]
        how = {"is_specialised": True, "scratch_bytes": about["scratch_bytes"]}
        function = LoadedFunction(*code, self.args, values, places, **how)
        return function, (about["threads"], 1, 1), about["shared_bytes"]

    def _arguments(self) -> dict[str, Any]:
        return adapter.named(self.kernel, self.args, self.meta)

    def _options(self) -> dict[str, Any]:
        return {n: value for n, value in self.meta.items() if n not in self.kernel.arg_names}
