"""Arrays of any library, seen as an address and a layout."""

import contextlib
import ctypes
import dataclasses
import math
import operator
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..core.values import is_record, record_fields, whole_number
from . import cuda, pytorch
from .torch_arrays import TorchArray

# An ndarray's data pointer is the first field of its C struct. Reading it from there is five times
# faster than through NumPy's API.
DATA_OFFSET = object.__basicsize__
word_at = ctypes.c_int64.from_address
NOWHERE = "nowhere"  # the device of an `ArraySpec`
_DLPACK_CPU = (1, 3)  # ordinary and pinned host memory


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where an array's elements are in memory."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype
    device: str  # "cpu" or "cuda:N"
    is_torch: bool = False

    @property
    def span(self) -> tuple[int, int]:
        """The first byte that the array touches, and one past the last."""
        if 0 in self.shape:
            return self.address, self.address
        reach = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)
        return self.address + below, self.address + above + self.dtype.itemsize

    @property
    def order(self) -> str:
        outline = self.outline()
        return "C" if outline.flags.c_contiguous else "F" if outline.flags.f_contiguous else "S"

    def alignment(self, most: int) -> int:
        return math.gcd(self.address, most)

    def overlaps(self, other: "Layout") -> bool:
        if self.device != other.device:
            return False
        try:
            return bool(np.shares_memory(self.outline(), other.outline(), max_work=10**6))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def outline(self) -> np.ndarray:
        """A NumPy array with this layout, for address arithmetic only. It must never be read."""
        return _at(self.address or 1, self.shape, self.strides, f"|V{self.dtype.itemsize}")


class ArraySpec:
    """An array's shape and dtype without its data, to rank kernels where there is no GPU.

    It is aligned, and contiguous unless it has `strides`, which count elements, as in PyTorch.
    """

    def __init__(
        self, shape: Sequence[int] | int, dtype: Any, *, strides: Sequence[int] | None = None
    ) -> None:
        extents = shape if isinstance(shape, Sequence) else (shape,)
        self.shape = tuple(whole_number("each extent", n, least=0) for n in extents)
        name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
        is_numeric = re.fullmatch(r"bool|(b?float|u?int|complex)\w*", name)
        if not is_numeric or not (name in np.sctypeDict or hasattr(_ml_dtypes(), name)):
            raise TypeError(f"dtype must be one of numbers, such as 'float16', not {dtype!r}")
        self.dtype = dtype_named(name)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        if strides is None:
            strides = [math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim)]
        self.strides = tuple(whole_number("each stride", n, least=0) for n in strides)
        if len(self.strides) != self.ndim:
            raise ValueError(f"the shape {self.shape} needs {self.ndim} strides, not {strides!r}")

    def stride(self, axis: int | None = None) -> Any:
        return self.strides if axis is None else self.strides[axis]

    def data_ptr(self) -> int:
        """Triton's `TensorDescriptor` asks for it, to test the alignment."""
        return 0

    def numel(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"ArraySpec({self.shape}, {self.dtype.name!r}, strides={self.strides})"


def is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    kind = type(value)
    return (
        hasattr(kind, "__dlpack_device__")
        or kind is ArraySpec
        or hasattr(kind, "__cuda_array_interface__")
        or (kind is not type and "__cuda_array_interface__" in getattr(value, "__dict__", ()))
    )


def members_of(value: Any) -> Sequence[Any] | None:
    """The members of a list, tuple, mapping, dataclass or object with arrays; otherwise None."""
    if (members := _in_container(value)) is not None or not _holds_arrays(value):
        return members
    # Objects may refer to each other in a cycle, so they are flattened here, visiting each once.
    leaves, pending, seen = [], [value], set()
    while pending:
        inner = _in_container(item := pending.pop())
        if inner is None and not _holds_arrays(item):
            leaves += [] if getattr(item, "is_sparse", False) is True else [item]
        elif id(item) not in seen:
            seen.add(id(item))
            pending += reversed(list(vars(item).values()) if inner is None else inner)
    return leaves


def leaves_in(value: Any) -> Iterator[Any]:
    """All that is inside nested containers, in order."""
    if is_array(value) or (members := members_of(value)) is None:
        yield value
    else:
        for member in members:
            yield from leaves_in(member)


def arrays_in(value: Any) -> Iterator[Any]:
    return filter(is_array, leaves_in(value))


def layout_of(array: Any) -> Layout:
    if isinstance(array, np.ndarray):
        return Layout(array.ctypes.data, array.shape, array.strides, array.dtype, "cpu")
    if pytorch.is_tensor(array):
        return _torch_layout(array)
    if isinstance(array, ArraySpec):
        raise TypeError(
            f"{array!r} has no data, so a kernel that holds it cannot run; it serves only to rank, "
            "with Search(factory=...)"
        )
    if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CPU:
        return layout_of(np.from_dlpack(array))
    cupy = cuda.cupy()
    if not isinstance(array, cupy.ndarray):
        if interface := getattr(array, "__cuda_array_interface__", None):
            return _described_layout(interface)
        array = cupy.from_dlpack(array)
    memory = array.data
    return Layout(memory.ptr, array.shape, array.strides, array.dtype, f"cuda:{memory.device_id}")


def outline_of(array: Any) -> Layout:
    """Like `layout_of`, but it accepts arrays without data. For code that never runs a kernel."""
    if pytorch.is_tensor(array) and array.is_meta:
        spec = ArraySpec(array.shape, array.dtype, strides=array.stride())
        address = (id(array.untyped_storage()) << 8) + array.storage_offset() * spec.dtype.itemsize
        return dataclasses.replace(outline_of(spec), address=address)
    if not isinstance(array, ArraySpec):
        return layout_of(array)
    strides = tuple(stride * array.dtype.itemsize for stride in array.strides)
    return Layout(id(array) << 8, array.shape, strides, array.dtype, NOWHERE)


def address_reader(array: Any) -> Callable[[Any], int]:
    """The fastest function that reads the address of arrays of this one's type."""
    if pytorch.is_tensor(array):
        return type(array).data_ptr
    if is_cupy_array(array):
        return operator.attrgetter("data.ptr")
    return lambda other: layout_of(other).address


def is_cupy_array(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def placeholder(
    address: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype
) -> np.ndarray:
    """An array with this layout, for a compiler to look at. Its memory must never be read."""
    return _at(address, shape, strides, f"|V{dtype.itemsize}").view(dtype)


def memory_at(device: str, start: int, stop: int) -> Any:
    """A range of memory as bytes, in its device's array library. Its owner must outlive it."""
    if device == "cpu":
        size = stop - start
        return _at(start, (size,), None, "|u1", False) if size else np.empty(0, np.uint8)
    cupy = cuda.cupy()
    memory = cupy.cuda.UnownedMemory(start, stop - start, None, device_index(device))
    return cupy.ndarray((stop - start,), np.uint8, cupy.cuda.MemoryPointer(memory, 0))


def library_of(array: Any) -> Any:
    """The array's NumPy-like namespace: `numpy`, `cupy`, or a `TorchLibrary`."""
    if isinstance(array, np.ndarray | np.generic):
        return np
    return array.library if isinstance(array, TorchArray) else cuda.cupy()


def on_host(array: Any) -> np.ndarray:
    return array if library_of(array) is np else array.get()


def words_in(
    memory: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int
) -> Any:
    """View part of `memory` as an array of unsigned integers, which every library can compare.

    An extra last axis holds the words of each element. A 0-d array gets an axis of length 1.
    """
    library, word = library_of(memory), math.gcd(itemsize, 8)
    shape, strides = (*(shape or (1,)), itemsize // word), (*(strides or (itemsize,)), word)
    if 0 in shape:
        return library.empty(shape, f"u{word}")
    if library is np:
        return np.ndarray(shape, f"u{word}", memory.data, offset, strides)
    return library.ndarray(shape, f"u{word}", memory.data + offset, strides)


def words_of(array: Any) -> Any:
    """Any library's array as `words_in` gives it, valid only while the array lives."""
    found = layout_of(array)
    start, stop = found.span
    memory, offset = memory_at(found.device, start, stop), found.address - start
    return words_in(memory, offset, found.shape, found.strides, found.dtype.itemsize)


@contextlib.contextmanager
def at_rest(device: str) -> Iterator[None]:
    """Make the device current, and synchronise it on entry and on exit."""
    if device == "cpu":
        yield
        return
    with cuda.on_device(device_index(device)):
        cuda.cupy().cuda.runtime.deviceSynchronize()
        yield
        cuda.cupy().cuda.runtime.deviceSynchronize()


@contextlib.contextmanager
def preserved(arrays: Sequence[Any], device: str) -> Iterator[list[Any]]:
    """Copy these arrays of words, yield the copies, and restore the arrays even after Ctrl-C."""
    with at_rest(device):
        copies = [array.copy() for array in arrays]
    try:
        yield copies
    finally:
        interrupt = None
        while True:
            try:
                with at_rest(device):
                    for array, copy in zip(arrays, copies, strict=True):
                        library_of(array).copyto(array, copy)
                break
            except KeyboardInterrupt as error:
                interrupt = error
        if interrupt:
            raise interrupt


def to_numpy(value: Any) -> np.ndarray:
    """A copy on the host."""
    if isinstance(value, np.ndarray) or not is_array(value):
        return np.array(value)
    found = layout_of(value)
    with at_rest(found.device):
        words = np.array(on_host(words_of(value)), order="C")
    return words.view(found.dtype).reshape(found.shape)


def fill_with_zeros(array: Any) -> None:
    if pytorch.is_tensor(array):
        array.detach().zero_()
    elif hasattr(array, "fill"):
        array.fill(0)
    else:
        words_of(array).fill(0)


def device_index(device: str) -> int:
    return int(device.partition(":")[2])


def is_inexact(dtype: np.dtype) -> bool:
    return dtype.kind in "fc" or "float" in dtype.name


def dtype_named(name: str) -> np.dtype:
    return np.dtype(name if hasattr(np, name) else getattr(_ml_dtypes(), name, name))


def float_info(dtype: np.dtype) -> Any:
    return (_ml_dtypes() if is_foreign(dtype) else np).finfo(dtype.newbyteorder("="))


def is_foreign(dtype: np.dtype) -> bool:
    """Whether a dtype is an extension to NumPy, like bfloat16, which libraries cannot exchange."""
    return dtype.type.__module__ != "numpy"


def _ml_dtypes() -> Any:
    """Imported on demand, because it takes longer than all the rest of a worker's start."""
    import ml_dtypes

    return ml_dtypes


def _in_container(value: Any) -> Sequence[Any] | None:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Mapping):
        return [value[key] for key in value]
    return list(record_fields(value).values()) if is_record(value) else None


def _holds_arrays(value: Any) -> bool:
    attributes = getattr(value, "__dict__", None)
    if not attributes or isinstance(value, type | ModuleType) or is_array(value):
        return False
    return any(map(is_array, attributes.values()))


def _torch_layout(tensor: Any) -> Layout:
    if (device := pytorch.device_of(tensor)).type not in ("cpu", "cuda"):
        raise TypeError(f"tensors on {device} are not supported, only on the CPU or CUDA")
    if tensor.is_neg() or tensor.is_conj():
        raise TypeError(
            "a tensor's memory does not hold its values yet; call .resolve_conj().resolve_neg()"
        )
    dtype = dtype_named(pytorch.dtype_name(tensor.dtype))
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    return Layout(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, str(device), True)


def _described_layout(interface: Mapping[str, Any]) -> Layout:
    """Read `__cuda_array_interface__` directly. CuPy would synchronise, and so end a capture."""
    address, shape = interface["data"][0], tuple(interface["shape"])
    outline = _at(1, shape, interface.get("strides"), interface["typestr"])
    return Layout(address, shape, outline.strides, outline.dtype, f"cuda:{cuda.device_of(address)}")


def _at(
    address: int, shape: tuple[int, ...], strides: Any, typestr: str, is_read_only: bool = True
) -> np.ndarray:
    layout = {"shape": shape, "strides": strides, "typestr": typestr, "version": 3}
    interface = {"data": (address, is_read_only), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface))
