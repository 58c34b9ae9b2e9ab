"""All that depends on Triton's private names: its specialisation, compiler and launch ABI."""

import contextlib
import ctypes
import dataclasses
import functools
import inspect
import re
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import xxhash

from ...core.patching import override
from ...core.values import digest
from ...errors import import_extra
from ...interop.arrays import Layout, dtype_named, is_array, layout_of, outline_of
from .. import binary, cubin
from ..fingerprint import fingerprint
from ..functions import nameless_copy

_FLOATS = {"f16": "float16", "bf16": "bfloat16", **{f"fp{n}": f"float{n}" for n in (16, 32, 64)}}
_QUICK_SWITCH_S = 5e-5
INTERPRETER_LOCK = threading.RLock()  # the interpreter keeps a launch's state in globals
_HALF = re.compile(r"(?:\dx|: |to )(b?f16)\b")  # as the type of a value
_TF32_DOT = re.compile(r"inputPrecision = tf32 .*xf32> \*")
_AMD_RESOURCES = re.compile(r"\.(vgpr_count|private_segment_fixed_size): +(\d+)")
_LAUNCH_OPTIONS = ("num_ctas", "launch_cooperative_grid", "launch_pdl")
_FLOAT8 = {"e4m3fn": "e4nv", "e5m2": "e5", "e4m3fnuz": "e4b8", "e5m2fnuz": "e5b16"}


def triton() -> Any:
    return sys.modules.get("triton") or import_extra("triton", "triton")


def check_kernel(kernel: Any) -> None:
    if type(kernel).__name__ == "InterpretedFunction":
        raise TypeError("this needs Triton's compiler, so TRITON_INTERPRET must not be set")
    if not isinstance(kernel, triton().JITFunction):
        inner = "; under @triton.autotune it is the kernel's .fn" * hasattr(kernel, "fn")
        raise TypeError(
            f"TritonKernel needs a function under @triton.jit, not {kernel!r:.80}{inner}"
        )


def reduce_kernel(kernel: Any) -> tuple[Any, ...]:
    portable = nameless_copy(kernel.fn, kernel.fn.__annotations__)
    names = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    return rebuild_kernel, (portable, {name: getattr(kernel, name) for name in names})


def rebuild_kernel(function: FunctionType, options: dict[str, Any]) -> Any:
    return triton().jit(function, **options)


def is_users_kernel(value: Any) -> bool:
    """Whether it is a `@triton.jit` function other than Triton's own, such as `tl.sum`."""
    return isinstance(value, triton().JITFunction) and not value.fn.__module__.startswith("triton.")


def named(kernel: Any, args: Sequence[Any], meta: Mapping[str, Any]) -> dict[str, Any]:
    """The kernel's arguments by name. Options in `meta`, such as `num_warps`, are left out."""
    own = {name: value for name, value in meta.items() if name in kernel.arg_names}
    arguments = dict(zip(kernel.arg_names, args, strict=False))
    if list(own) == kernel.arg_names[len(args) :] and len(arguments) == len(args):
        return arguments | own  # a fast path, ten times quicker than `bind`
    bound = kernel.signature.bind(*args, **own)
    bound.apply_defaults()
    return dict(bound.arguments)


def _through_tuples(change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Extend a function of one value to nested tuples. Named tuples keep their type."""

    @functools.wraps(change)
    def apply(value: Any) -> Any:
        is_tuple = isinstance(value, tuple)
        return getattr(value, "_make", tuple)(map(apply, value)) if is_tuple else change(value)

    return apply


@dataclasses.dataclass(frozen=True)
class BareDescriptor:
    """A tensor descriptor that was made on the host, without its data."""

    base: Layout
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block_shape: tuple[int, ...]


def is_descriptor(value: Any) -> bool:
    return hasattr(value, "block_shape") and hasattr(value, "base")


@_through_tuples
def without_data(value: Any) -> Any:
    if is_descriptor(value):
        extents = map(tuple, (value.shape, value.strides, value.block_shape))
        return BareDescriptor(without_data(value.base), *extents)
    if is_array(value):
        return outline_of(value)
    return value.item() if isinstance(value, np.generic) else value


def target_for(arch: str) -> Any:
    from triton.backends.compiler import GPUTarget

    if arch.startswith("gfx"):
        return GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)
    return GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)


def with_driver(driver: Any) -> contextlib.ExitStack:
    """Make this Triton's driver. The result undoes that, also if Triton had none."""
    return override(triton().runtime.driver, _active=driver)


def compile_kernel(
    kernel: Any, arguments: dict[str, Any], options: dict[str, Any], arch: str
) -> bytes:
    """Compile as `kernel[grid](...)` would, without a GPU. `arch` is as "sm_90" or "gfx942"."""
    from triton.compiler import ASTSource, make_backend
    from triton.runtime.jit import create_function_from_signature

    target = target_for(arch)
    backend, given = make_backend(target), {n: _as_pointer(v) for n, v in arguments.items()}
    binder = create_function_from_signature(kernel.signature, kernel.params, backend)
    options = {"debug": bool(kernel.debug), **options}
    bound = binder(**given, **options)
    parsed, signature, constants, traits = kernel._pack_args(backend, options, *bound)
    source = ASTSource(kernel, signature, constants, traits)
    compiled = triton().compile(source, target, vars(parsed))
    about = compiled.metadata
    is_dependent = about.launch_cooperative_grid or getattr(about, "launch_pdl", False)
    summary = {
        "symbol": about.name,
        "types": list(signature.values()),
        "threads": target.warp_size * about.num_warps,
        "shared_bytes": about.shared,
        "scratch_bytes": getattr(about, "global_scratch_size", 0),
        "tf32": _uses_tf32(compiled),
        "is_plain": about.num_ctas == 1 and not is_dependent and "tensordesc" not in str(signature),
        "resources": resources_of(compiled),
    }
    return binary.pack(summary, compiled.kernel)


def resources_of(compiled: Any) -> dict[str, int]:
    """What one block of a compiled kernel needs, on NVIDIA's or AMD's GPUs."""
    about = compiled.metadata
    if "cubin" in compiled.asm:
        found = cubin.resources_of(compiled.asm["cubin"], about.name)
    else:
        fields = dict(_AMD_RESOURCES.findall(compiled.asm["amdgcn"]))
        found = {"shared_bytes": 0, "registers": int(fields["vgpr_count"])}
        found["stack_bytes"] = int(fields["private_segment_fixed_size"])
    if columns := getattr(about, "tmem_size", None):
        found["tensor_columns"] = columns
    threads, shared = about.target.warp_size * about.num_warps, found["shared_bytes"] + about.shared
    return found | {"threads": threads, "shared_bytes": shared}


def load(compiled: Any) -> dict[str, Any]:
    """Load a compiled kernel onto the GPU. Triton raises if it exceeds the GPU's resources.

    Returns its `resources`, a hash of its `code`, and the low-precision `floats` that it computes
    in: "tf32", "float16" or "bfloat16".
    """
    if compiled is None:  # a hook of Triton's has taken over, so nothing shows that two are alike
        return {"code": uuid.uuid4().hex}
    if hasattr(type(compiled), "result"):  # from the asynchronous mode
        compiled = compiled.result()
    compiled._init_handles()
    # Unlike the source, the IR has no branches that the constants rule out.
    halves = _HALF.findall(compiled.asm.get("ttir") or compiled.asm.get("source", ""))
    floats = {*map(_FLOATS.__getitem__, halves), *["tf32"] * _uses_tf32(compiled)}
    how = [getattr(compiled.metadata, name, None) for name in _LAUNCH_OPTIONS]
    bare = cubin.without_debugging(compiled.kernel) if "cubin" in compiled.asm else compiled.kernel
    code = digest([xxhash.xxh3_128_hexdigest(bare), how])
    return {"floats": sorted(floats), "resources": resources_of(compiled), "code": code}


@contextlib.contextmanager
def compiling_on(executor: Any) -> Iterator[None]:
    """Compile on `executor`. Unlike `AsyncCompileMode`, it nests and does not wait on exit."""
    from triton.runtime._async_compile import AsyncCompileMode, active_mode

    token = active_mode.set(AsyncCompileMode(executor))
    try:
        yield
    finally:
        active_mode.reset(token)


@functools.cache
def start_on_key() -> threading.Thread:
    """Start in a thread the half second of hashing that Triton does before its first build."""
    from triton.runtime.cache import triton_key

    def work() -> None:
        usual = sys.getswitchinterval()
        sys.setswitchinterval(_QUICK_SWITCH_S)  # it waits for the GIL twice for each megabyte
        try:
            triton_key()
        finally:
            sys.setswitchinterval(usual)

    (thread := threading.Thread(target=work)).start()
    return thread


@contextlib.contextmanager
def noting_casts(halves: set[str]) -> Iterator[None]:
    """Add to `halves` the 16-bit float types that the interpreter casts to, as it has no IR."""
    from triton.runtime.interpreter import interpreter_builder as builder

    def noted(cast: Callable[..., Any], source: Any, dtype: Any, *rest: Any) -> Any:
        halves.update(_FLOATS[name] for name in ("fp16", "bf16") if dtype.scalar.name == name)
        return cast(source, dtype, *rest)

    with INTERPRETER_LOCK, contextlib.ExitStack() as stack:
        for name in ("cast_impl", "create_fp_to_fp"):
            stack.callback(delattr, builder, name)
            setattr(builder, name, functools.partial(noted, getattr(builder, name)))
        yield


def _uses_tf32(compiled: Any) -> bool:
    """Whether a product is rounded to TF32, which AMD calls `xf32`.

    `tf32x3` uses the same instructions but is as exact as float32, so the IR is checked too.
    """
    code = compiled.asm.get("ptx") or compiled.asm.get("amdgcn", "")
    return bool(_TF32_DOT.search(compiled.asm.get("ttir", "")) and re.search("[tx]f32", code))


def own_hooks(autotuner: Any) -> list[Callable[..., Any] | None]:
    """An autotuner's `pre_hook`, `post_hook` and `do_bench`, with None for Triton's defaults.

    `warmup`, `rep` and `use_cuda_graph` count as a `do_bench`.
    """
    hooks = autotuner.pre_hook, autotuner.post_hook, vars(autotuner).get("do_bench")
    *own, timer = (None if is_tritons(hook) else hook for hook in hooks)
    return [*own, timer or autotuner._do_bench]


def what_is_unusual(autotuner: Any) -> str | None:
    """Why we cannot take over this autotuner, or None if we can."""
    if "_bench" in vars(autotuner) or not is_tritons(autotuner._bench):
        return f"{type(autotuner).__name__} times configs in its own way"
    inner = autotuner.fn
    while isinstance(inner, triton().runtime.Heuristics):
        inner = inner.fn
    if not isinstance(getattr(inner, "fn", None), FunctionType):
        return f"it tunes a {type(inner).__name__}, and not a kernel"
    return None


@functools.cache
def times_a_lone_config() -> bool:
    """Whether this release of Triton still times a config when pruning leaves only one."""
    return "len(pruned_configs) == 1" not in inspect.getsource(triton().runtime.autotuner)


def config_of(fields: Mapping[str, Any]) -> Any:
    names = "num_warps", "num_stages", "num_ctas", "maxnreg"
    options = {name: fields[name] for name in names if name in fields}
    return triton().Config({n: v for n, v in fields.items() if n not in options}, **options)


def is_tritons(function: Any) -> bool:
    return (getattr(function, "__module__", None) or "").startswith("triton.")


def source_key(kernel: Any) -> str:
    """A hash of a kernel's code. Triton's own misses constants that are read as `module.NAME`.

    Under the interpreter, Triton has no key at all.
    """
    return digest([getattr(kernel, "cache_key", None), fingerprint(kernel)])


def compiler_key(driver: Any) -> str:
    """A hash of what else Triton keys a build by: its own code, tools and environment."""
    from triton._C.libtriton import get_cache_invalidating_env_vars
    from triton.compiler import make_backend
    from triton.runtime.cache import triton_key

    start_on_key().join()
    tools = make_backend(driver.get_current_target()).hash()
    return digest([triton_key(), tools, get_cache_invalidating_env_vars()])


def announce(
    kernel: Any, key: Any, config: Any, timings: dict[Any, list[float]], seconds: float
) -> None:
    """Report a search as Triton does: to its listener, and under TRITON_PRINT_AUTOTUNING."""
    knobs = triton().knobs.autotuning
    if listener := getattr(knobs, "listener", None):
        about = {"configs_timings": timings, "duration": seconds, "cache_hit": False}
        listener(fn=kernel, key=key, best_config=config, **about)
    if knobs.print:
        tried = f"{len(timings)} configs in {seconds:.2f} s"
        print(f"costmodel tuned {kernel.fn.__name__} for {key} with {tried}; best config: {config}")


@functools.lru_cache(maxsize=256)
def defaults_of(function: FunctionType) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def is_compiled_in(value: Any) -> bool:
    """Whether Triton treats a value as a constant even if its parameter is not `constexpr`."""
    return not isinstance(value, Layout | BareDescriptor | int | float)


@_through_tuples
def types_of(value: Any) -> Any:
    """Triton's types for arguments from `without_data`, ignoring magnitude and divisibility."""
    from triton.runtime.jit import mangle_type

    if is_compiled_in(value):
        return getattr(value, "cache_key", None) or repr(value)
    return "i32" if type(value) is int else mangle_type(_as_pointer(value))


def front_end(kernel: Any, arguments: Sequence[Any], constants: Sequence[Any]) -> str:
    """The kernel's IR before any pass, which is the same for every GPU and shape."""
    from triton._C.libtriton import ir
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend

    fixed: dict[tuple[int, ...], Any] = {}

    def type_at(path: tuple[int, ...], value: Any, is_constant: bool) -> Any:
        if isinstance(value, tuple):
            items = [type_at((*path, at), item, is_constant) for at, item in enumerate(value)]
            return getattr(value, "_make", tuple)(items)
        if is_constant or is_compiled_in(value):
            fixed[path] = value
            return "constexpr"
        return types_of(value)

    given, signature = (iter(arguments), iter(constants)), {}
    for at, parameter in enumerate(kernel.params):
        value = next(given[parameter.is_constexpr])
        found = type_at((at,), value, parameter.is_constexpr)
        signature[parameter.name] = parameter.annotation_type or found
    backend = make_backend(target := GPUTarget("cuda", 90, 32))
    every_float8 = tuple(f"fp8{name}" for name in (*_FLOAT8.values(), "e4b15"))
    settings = {"sanitize_overflow": False, "enable_fp_fusion": True}
    options = backend.parse_options(settings | {"supported_fp8_dtypes": every_float8})
    ir.load_dialects(context := ir.context())
    backend.load_dialects(context)
    hooks = backend.get_codegen_implementation(options), backend.get_module_map()
    module = ASTSource(kernel, signature, fixed).make_ir(target, options, *hooks, context)
    return str(module.str_nodebug())


def specialisation(kernel: Any, arguments: Mapping[str, Any]) -> list[Any]:
    """A key that differs whenever Triton would compile these arguments differently."""

    @_through_tuples
    def kind_of(value: Any) -> Any:
        if isinstance(value, Layout):
            return value.dtype.name, value.address % 16 == 0
        if type(value) is int:
            return value == 1, value % 16 == 0, value.bit_length() // 32
        return float if isinstance(value, float) else value

    pairs = zip(kernel.params, arguments.values(), strict=True)
    return [value if p.is_constexpr else kind_of(without_data(value)) for p, value in pairs]


def values_of(types: Sequence[Any], arguments: Sequence[Any]) -> Iterator[Any]:
    """The launch's parameters as ctypes objects, without Triton's two final scratch pointers."""
    for kind, value in zip(types, arguments, strict=True):
        if isinstance(kind, list):
            yield from values_of(kind, value)
        elif kind.startswith("*"):
            yield ctypes.c_void_p(value if isinstance(value, int) else layout_of(value).address)
        elif kind != "constexpr":
            name = _FLOATS.get(kind) or f"{'u' * (kind[0] == 'u')}int{max(8, int(kind[1:]))}"
            content = np.array(value, dtype_named(name))
            is_half = kind in ("fp16", "bf16")
            ctype = ctypes.c_byte * 2 if is_half else np.ctypeslib.as_ctypes_type(content.dtype)
            yield ctype.from_buffer_copy(content.tobytes())


@_through_tuples
def _as_pointer(value: Any) -> Any:
    """Replace a layout by an object with all that Triton reads of a tensor."""
    if isinstance(value, BareDescriptor):
        from triton.tools.tensor_descriptor import TensorDescriptor

        extents = map(list, (value.shape, value.strides, value.block_shape))
        return TensorDescriptor(_as_pointer(value.base), *extents)
    if not isinstance(value, Layout):
        return value
    name = {"bool": "int1", **{f"float8_{own}": f"float8{its}" for own, its in _FLOAT8.items()}}
    dtype = getattr(triton().language, name.get(value.dtype.name, value.dtype.name))
    return SimpleNamespace(dtype=dtype, data_ptr=lambda: value.address)
