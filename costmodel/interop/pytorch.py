"""Access to torch's streams, operators and settings. This module never imports torch itself."""

import contextlib
import functools
import itertools
import operator
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..core.imports import after_import

# Under torch.backends, with their defaults. A parent comes first, since it sets its children.
_SWITCHES = {
    "cudnn.allow_tf32": True,
    "fp32_precision": "none",
    "cuda.matmul.fp32_precision": "none",
    "cudnn.conv.fp32_precision": "tf32",
    "cudnn.rnn.fp32_precision": "tf32",
    "mkldnn.matmul.fp32_precision": "none",
    "mkldnn.conv.fp32_precision": "none",
    "cuda.matmul.allow_fp16_reduced_precision_reduction": True,
    "cuda.matmul.allow_bf16_reduced_precision_reduction": True,
    "cuda.matmul.allow_fp16_accumulation": False,
    "cudnn.enabled": True,
    "cudnn.benchmark": False,
    "cudnn.deterministic": False,
    "mkldnn.enabled": True,
}
_WORLD_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_ATTENTION = ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp")
_DEFAULTS = {
    "matmul_precision": "highest",
    "default_dtype": "float32",
    "deterministic": False,
    "autocast cpu": None,
    "autocast cuda": None,
    **dict.fromkeys(_ATTENTION, True),
    **_SWITCHES,
}


# The marks that the stand-in for a GPU puts on a storage, which all its views share.
ON_GPU, NO_VALUES = "_costmodel_is_on_gpu", "_costmodel_has_no_values"


class StandIn:
    """The state of the stand-in for a missing GPU, which holds for the whole process."""

    target: Any = None  # the GPU. While there is one, a tensor that says "cuda" is on the CPU.
    recorder: Any = None  # under `pretune`, the `Recorder` that gets launches in place of a GPU


def loaded() -> Any:
    """torch, if this process has imported it."""
    return sys.modules.get("torch")


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(loaded(), "Tensor", ()))


def device_of(tensor: Any) -> Any:
    """The device that has a tensor's memory."""
    is_stood_in = StandIn.target and is_marked(tensor, ON_GPU)
    return loaded().device("cpu") if is_stood_in else tensor.device


def storage_of(tensor: Any) -> Any:
    """None for a tensor that has none, such as a sparse one."""
    try:
        return tensor.untyped_storage()
    except RuntimeError:
        return None


def is_marked(tensor: Any, name: str) -> bool:
    return getattr(storage_of(tensor), name, False)


def mark(storage: Any, name: str, value: bool = True) -> None:
    if storage is not None:
        setattr(storage, name, value)


def cuda_start(torch: Any) -> tuple[str, Callable[[], None]]:
    """The name in `torch.cuda` and the function with which every use of a GPU begins."""
    return "_lazy_init", torch.cuda._lazy_init


def is_module(value: Any) -> bool:
    return (torch := loaded()) is not None and isinstance(value, torch.nn.Module)


def attributes_of(owner: Any) -> Iterable[tuple[str, Any]]:
    """An object's attributes. For an `nn.Module`: public ones, parameters, buffers and modules."""
    own = getattr(owner, "__dict__", {})
    kept = (own["_parameters"], own["_buffers"], own["_modules"]) if is_module(owner) else ()
    public = [(name, value) for name, value in own.items() if not kept or name[0] != "_"]
    return itertools.chain(public, *map(dict.items, kept))


def joined_ranks() -> Any:
    """torch.distributed, once this process has joined a job."""
    ranks = getattr(loaded(), "distributed", None)
    return ranks if ranks and ranks.is_available() and ranks.is_initialized() else None


def is_one_of_several_ranks() -> bool:
    """Whether this is a multi-process job, going by torch.distributed or launchers' variables."""
    if ranks := joined_ranks():
        return bool(ranks.get_world_size() > 1)
    return any(os.environ.get(name, "1") not in ("", "1") for name in _WORLD_SIZES)


def from_all_ranks(own: Any, group: Any) -> list[Any]:
    found = [None] * joined_ranks().get_world_size(group)
    with loaded().inference_mode(False):  # gloo's thread cannot write to tensors made under it
        joined_ranks().all_gather_object(found, own, group)
    return found


def without_grad() -> contextlib.AbstractContextManager[Any]:
    return torch.no_grad() if (torch := loaded()) else contextlib.nullcontext()


def hide_from_compiler(function: Any) -> None:
    """Make `torch.compile` break its graph at `function`, and skip it and all that it calls.

    `torch.compiler.disable` would import the compiler, and add a microsecond to each call.
    """
    function._torchdynamo_disable = True
    code = function.__code__

    def skip(torch: Any) -> None:
        with contextlib.suppress(AttributeError):  # older than 2.7
            frames = torch._C._dynamo.eval_frame
            action = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action, action))

    after_import("torch", skip)


def keep_from_inductor(kind: type) -> None:
    """Make `torch.compile` treat objects of this `Autotuner` subclass as ordinary objects.

    Otherwise it would take them into its graph, and tune their kernels itself.
    """

    def register(module: Any) -> None:
        with contextlib.suppress(AttributeError):
            builder = module.VariableBuilder
            builder._type_dispatch()[kind] = builder.wrap_user_defined

    after_import("torch._dynamo.variables.builder", register)


def is_mapped(tensor: Any) -> bool:
    """Whether a tensor's memory is shared or externally allocated, as another process's is."""
    return not tensor.untyped_storage().resizable() or (tensor.is_cpu and tensor.is_shared())


def bits_of(tensor: Any) -> Any:
    """An integer view of a tensor's memory, outside autograd. Expanded axes are collapsed."""
    return without_repeats(tensor, getattr(loaded(), f"int{8 * tensor.element_size()}"))


def without_repeats(tensor: Any, dtype: Any = None) -> Any:
    """A new tensor on the same memory, in which each expanded (stride 0) axis has length 1."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    shape = [extent if stride else min(extent, 1) for extent, stride in axes]
    place = tensor.untyped_storage(), tensor.storage_offset(), shape, tensor.stride()
    return loaded().empty(0, dtype=dtype or tensor.dtype, device=tensor.device).set_(*place)


def copy_with_storage(tensor: Any) -> Any:
    """Copy a tensor with its whole storage, since a kernel may read beyond the view."""
    place = tensor.storage_offset(), tensor.shape, tensor.stride()
    empty = loaded().empty(0, dtype=tensor.dtype, device=tensor.device)
    return empty.set_(tensor.untyped_storage().clone(), *place)


def keep_gpu_busy(cuda: Any, seconds: float) -> bool:
    """Queue about this much work that touches no memory. False if `cuda` has no `_sleep`."""
    if can := hasattr(cuda, "_sleep"):
        cuda._sleep(int(seconds * 2e9))  # cycles
    return can


def stream_reader() -> Callable[[int], int]:
    """A function from a GPU's index to its current stream's handle, faster than the public API."""
    return loaded()._C._cuda_getCurrentRawStream


@functools.lru_cache(maxsize=256)
def stream_of(handle: int, index: int) -> Any:
    streams = loaded().cuda
    return streams.ExternalStream(handle, index) if handle else streams.default_stream(index)


def reduce_operator(value: Any) -> tuple[Any, ...] | None:
    """How to pickle `torch.ops` and its members, which is by name. None for other values."""
    kind = type(value)
    if kind.__module__ != "torch._ops":
        return None
    if kind.__name__ in ("_Ops", "_OpNamespace"):
        return pkgutil.resolve_name, (value.__name__.replace(".", ":", 1),)
    return (pkgutil.resolve_name, (f"torch:ops.{value}",)) if "Overload" in kind.__name__ else None


def settings() -> dict[str, Any]:
    """This thread's values of all torch settings that affect which kernels torch picks."""
    if not (torch := loaded()):
        return {}
    found: dict[str, Any] = {
        "threads": torch.get_num_threads(),
        "grad": torch.is_grad_enabled(),
        "libraries": sorted(torch.ops.loaded_libraries),
        "default_dtype": dtype_name(torch.get_default_dtype()),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
    }
    for device in ("cpu", "cuda"):
        dtype = dtype_name(torch.get_autocast_dtype(device))
        found[f"autocast {device}"] = dtype if torch.is_autocast_enabled(device) else None
    found |= {name: getattr(torch.backends.cuda, f"{name}_enabled")() for name in _ATTENTION}
    # torch has two APIs for precision. The old one raises once the new one has been used, and
    # old releases lack the new one.
    with contextlib.suppress(RuntimeError):
        found["matmul_precision"] = torch.get_float32_matmul_precision()
    for name in _SWITCHES:
        with contextlib.suppress(RuntimeError, AttributeError):
            found[name] = operator.attrgetter(name)(torch.backends)
    return found


def unusual_settings(is_on_cpu: bool) -> dict[str, str]:
    """The settings that affect timings and differ from torch's defaults."""
    import joblib

    now, usual = settings(), dict(_DEFAULTS)
    # By default torch uses either the physical or the logical cores, depending on its build.
    if is_on_cpu and now["threads"] != joblib.cpu_count(only_physical_cores=True):
        usual["threads"] = joblib.cpu_count()
    return {f"torch {n}": str(now[n]) for n in usual if now.get(n, usual[n]) != usual[n]}


def apply(wanted: Mapping[str, Any]) -> None:
    """Apply in this process what `settings` returned in another."""
    torch = loaded()
    torch.set_num_threads(wanted["threads"])
    torch.set_grad_enabled(wanted["grad"])
    torch.set_default_dtype(getattr(torch, wanted["default_dtype"]))
    if wanted["deterministic"]:  # the call itself imports torch's compiler, which takes seconds
        torch.use_deterministic_algorithms(True, warn_only=True)
    for path in wanted["libraries"]:
        with contextlib.suppress(OSError):  # a kernel that needs it will say so
            torch.ops.load_library(path)
    for device in ("cpu", "cuda"):
        if dtype := wanted[f"autocast {device}"]:
            torch.set_autocast_enabled(device, True)
            torch.set_autocast_dtype(device, getattr(torch, dtype))
    for name in _ATTENTION:
        getattr(torch.backends.cuda, f"enable_{name}")(wanted[name])
    if (precision := wanted.get("matmul_precision", "highest")) != "highest":
        torch.set_float32_matmul_precision(precision)
    for name in _SWITCHES:
        if name in wanted and settings().get(name) != wanted[name]:
            *path, switch = name.split(".")
            setattr(functools.reduce(getattr, path, torch.backends), switch, wanted[name])


def multiplies_in_tf32() -> bool:
    """Whether float32 matrix products on a GPU may drop to TF32."""
    now = settings()
    older = "ieee" if now.get("matmul_precision", "highest") == "highest" else "tf32"
    return now.get("cuda.matmul.fp32_precision", older) == "tf32"


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
