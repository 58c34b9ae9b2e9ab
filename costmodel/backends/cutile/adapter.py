"""Access to the private parts of cuda-tile's kernels. `compiler.adapter` does that for its IR."""

import contextlib
import functools
import sys
import typing
from types import FunctionType
from typing import Any

from ...core.patching import override
from ...core.values import record_fields
from ...errors import CannotStandIn, SetupError, import_extra
from ..functions import nameless_copy

SUPPORTED = ("1.9.",)
_kernel_types: set[type] = set()


def tile() -> Any:
    ct = sys.modules.get("cuda.tile") or import_extra("cuda.tile", "cutile")
    if not ct.__version__.startswith(SUPPORTED):
        wanted = " or ".join(f"{release}x" for release in SUPPORTED)
        raise SetupError(f"cuda-tile {ct.__version__} is installed, but costmodel needs {wanted}")
    return ct


def check_kernel(kernel: Any) -> None:
    if type(kernel) not in _kernel_types:  # cached, since every tuned call runs this
        if not isinstance(kernel, tile().kernel):
            raise TypeError(f"a cuTile kernel is a function under @ct.kernel, not {kernel!r:.80}")
        _kernel_types.add(type(kernel))


@functools.cache
def versions() -> dict[str, str]:
    release = tile().__version__
    from cuda.tile._compile import _get_compiler_version_string

    try:
        banner = _get_compiler_version_string() or "unknown"
    except FileNotFoundError as error:
        raise SetupError("tileiras was not found; install costmodel's 'cutile' extra") from error
    lines = [line for line in banner.splitlines() if "release" in line] or [banner]
    return {"cuda-tile": release, "tileiras": lines[0].rpartition(" ")[2].strip()}


def compiler_timeout() -> float | None:
    """The limit in seconds set by `ct.compiler_timeout` or CUDA_TILE_COMPILER_TIMEOUT_SEC."""
    from cuda.tile._cext import default_tile_context

    return default_tile_context.config.compiler_timeout_sec


def answering(capability: tuple[int, int] | None) -> contextlib.ExitStack:
    """Make cuda-tile report a GPU of this compute capability. The result undoes that."""
    from cuda.tile import _cext, _compile, _execution

    def get_compute_capability(*_: Any) -> tuple[int, int]:
        if not capability:
            raise CannotStandIn("cuda-tile asks about the GPU, and the target is not NVIDIA's")
        return capability

    undo = override(_cext, get_driver_version=lambda: (13, 0))
    for module in (_cext, _compile, _execution):
        undo.push(override(module, get_compute_capability=get_compute_capability))
    return undo


def exception_named(name: str) -> type | None:
    from cuda.tile import _exception
    from cuda.tile.tune import _tune_utils

    return getattr(_exception, name, None) or getattr(_tune_utils, name, None)


def function_of(kernel: Any) -> FunctionType:
    return kernel._pyfunc


def hints_of(kernel: Any) -> dict[str, Any]:
    return record_fields(kernel._compiler_options)


def by_architecture(hint: Any) -> dict[str, int]:
    """A hint's values by architecture, with "" for the default. It may be a `ct.ByTarget`."""
    if hint is None or isinstance(hint, int):
        return {} if hint is None else {"": hint}
    values = {"": hint._default, **hint._by_target}
    return {arch: value for arch, value in values.items() if isinstance(value, int)}


def annotations_of(kernel: Any) -> list[Any]:
    check_kernel(kernel)
    return list(kernel._annotated_function.parameter_annotations)


def as_constant(value: Any) -> Any:
    """Convert a constant as `ct.launch` does: dtypes to cuTile's, and numbers to Python's."""
    from cuda.tile import _cext

    kind = getattr(_cext.classify_constant(value), "name", None)
    if kind == "ForeignDType":
        return _cext.foreign_dtype_object_to_native(value)
    if kind is None and isinstance(value, type):
        raise ValueError(f"{value.__name__} is no dtype that cuTile knows")
    return {"Int": int, "Float": float}.get(kind or "", lambda same: same)(value)


def reduce_kernel(kernel: Any) -> tuple[Any, ...]:
    """How to pickle a kernel object, which cannot do that itself: as its function and hints."""
    function = function_of(kernel)
    # Annotations that are strings name globals that do not travel, so they are resolved here.
    portable = nameless_copy(function, typing.get_type_hints(function, include_extras=True))
    return rebuild_kernel, (portable, hints_of(kernel))


def compile_for_gpu(kernel: Any, signature: Any, arch: str) -> tuple[bytes, bool]:
    """The cubin, and whether any of its values is a tfloat32."""
    from cuda.tile._compile import compile_tile

    function, options = kernel._annotated_function, kernel._compiler_options
    done = compile_tile(function, [signature], arch, options, return_final_ir=True)
    results = (result for op in done.final_ir[0].traverse() for result in op.result_vars)
    return bytes(done.cubin), any("tfloat32" in str(result.get_type()) for result in results)


def rebuild_kernel(function: FunctionType, hints: dict[str, Any]) -> Any:
    return tile().kernel(function, **hints)
