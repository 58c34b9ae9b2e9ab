"""Arrays of any library, seen as an address and a layout."""

import ctypes
import dataclasses
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from . import cuda

# An ndarray's address is its first field. Reading it there is five times faster than asking.
DATA_OFFSET = object.__basicsize__
word_at = ctypes.c_int64.from_address
_DLPACK_CPU = (1, 3)  # ordinary and pinned host memory


@dataclass(frozen=True)
class Layout:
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
        return (
            self.address + sum(r for r in reach if r < 0),
            self.address + sum(r for r in reach if r > 0) + self.dtype.itemsize,
        )

    @property
    def order(self) -> str:
        outline = self._outline()
        return "C" if outline.flags.c_contiguous else "F" if outline.flags.f_contiguous else "S"

    def alignment(self, most: int) -> int:
        return math.gcd(self.address, most)

    def overlaps(self, other: "Layout") -> bool:
        if self.device != other.device:
            return False
        try:
            return bool(np.shares_memory(self._outline(), other._outline(), max_work=10**6))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def _outline(self) -> np.ndarray:
        """For NumPy's address arithmetic only: its memory is never read."""
        return _at(self.address or 1, self.shape, self.strides, f"|V{self.dtype.itemsize}")


def is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    kind = type(value)
    return (
        hasattr(kind, "__dlpack_device__")
        or hasattr(kind, "__cuda_array_interface__")
        or (kind is not type and "__cuda_array_interface__" in getattr(value, "__dict__", ()))
    )


def members_of(value: Any) -> Sequence[Any] | None:
    """What a list, tuple, dict, dataclass or holder of arrays contains; None for anything else."""
    if (members := _in_container(value)) is not None or not _holds_arrays(value):
        return members
    # Objects may refer to each other in a circle, so a holder gives all its leaves at once.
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
    if _is_torch(array):
        return _torch_layout(array)
    if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CPU:
        return layout_of(np.from_dlpack(array))
    view = _as_cupy(array)
    return Layout(view.data.ptr, view.shape, view.strides, view.dtype, f"cuda:{view.device.id}")


def placeholder(
    address: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype
) -> np.ndarray:
    """An array with this layout, for a compiler to look at. Its memory must never be read."""
    return _at(address, shape, strides, f"|V{dtype.itemsize}").view(dtype)


def read_bytes(device: str, start: int, stop: int) -> np.ndarray:
    """A range of memory. On the CPU this is a view, valid only while its owner lives."""
    if device != "cpu":
        return cuda.read_bytes(start, stop - start, device_index(device))
    return _at(start, (stop - start,), None, "|u1") if stop > start else np.empty(0, np.uint8)


def to_numpy(value: Any) -> np.ndarray:
    """A copy on the host."""
    if isinstance(value, np.ndarray) or not is_array(value):
        return np.array(value)
    layout = layout_of(value)
    start, stop = layout.span
    content = read_bytes(layout.device, start, stop)
    offset = layout.address - start
    return np.ndarray(layout.shape, layout.dtype, content.data, offset, layout.strides).copy()


def fill_with_zeros(array: Any) -> None:
    if isinstance(array, np.ndarray):
        array.fill(0)
    elif _is_torch(array):
        array.detach().zero_()
    else:
        (np.from_dlpack(array) if layout_of(array).device == "cpu" else _as_cupy(array)).fill(0)


def device_index(device: str) -> int:
    return int(device.partition(":")[2])


def is_inexact(dtype: np.dtype) -> bool:
    return dtype.kind in "fc" or "float" in dtype.name


def dtype_named(name: str) -> np.dtype:
    return np.dtype(name if hasattr(np, name) else getattr(_ml_dtypes(), name, name))


def float_info(dtype: np.dtype) -> Any:
    return (_ml_dtypes() if is_foreign(dtype) else np).finfo(dtype.newbyteorder("="))


def is_foreign(dtype: np.dtype) -> bool:
    """Whether it is one, like bfloat16, that NumPy lacks and libraries cannot hand each other."""
    return dtype.type.__module__ != "numpy"


def _ml_dtypes() -> Any:
    """On demand, because loading it takes longer than all the rest of a worker's start."""
    import ml_dtypes

    return ml_dtypes


def _in_container(value: Any) -> Sequence[Any] | None:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Mapping):
        return [value[key] for key in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return None


def _holds_arrays(value: Any) -> bool:
    attributes = getattr(value, "__dict__", None)
    if not attributes or isinstance(value, type | ModuleType) or is_array(value):
        return False
    return any(map(is_array, attributes.values()))


def _is_torch(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def _torch_layout(tensor: Any) -> Layout:
    if tensor.device.type not in ("cpu", "cuda"):
        raise TypeError(f"tensors on {tensor.device} are not supported, only on the CPU or CUDA")
    if tensor.is_neg() or tensor.is_conj():
        raise TypeError(
            "a tensor's memory does not hold its values yet; call .resolve_conj().resolve_neg()"
        )
    dtype = dtype_named(str(tensor.dtype).removeprefix("torch."))
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    return Layout(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, str(tensor.device), True)


def _as_cupy(array: Any) -> Any:
    cupy = cuda.cupy()
    if isinstance(array, cupy.ndarray):
        return array
    if not hasattr(array, "__cuda_array_interface__"):
        return cupy.from_dlpack(array)
    # asarray would copy an array from another GPU to the current one.
    with cupy.cuda.Device(cuda.device_of(array.__cuda_array_interface__["data"][0])):
        return cupy.asarray(array)


def _at(address: int, shape: tuple[int, ...], strides: Any, typestr: str) -> np.ndarray:
    interface = {"data": (address, True), "shape": shape, "strides": strides, "typestr": typestr}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "version": 3}))
