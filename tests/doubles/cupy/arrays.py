"""Arrays that compute by NumPy. Like CuPy's they do not mix with NumPy's. Copies are counted."""

import math
from types import SimpleNamespace

import numpy as np

from . import gpu
from .cuda import MemoryPointer, UnownedMemory

_OPERATORS = "add sub mul truediv matmul and or xor"
_METHODS = (
    "any argmax astype copy fill max reshape sum view __abs__ __invert__ __neg__ __setitem__ "
    "__eq__ __ne__ __gt__ __ge__ __lt__ __le__ take"
)
_FUNCTIONS = (
    "ascontiguousarray concatenate copyto isfinite isnan logical_and maximum minimum nansum sort "
    "tile where"
)
listeners = []  # each hears of every operation


class ndarray:
    """`host` is the same memory as NumPy's array, for a test's own kernels."""

    __array_ufunc__ = __hash__ = None

    def __init__(self, shape, dtype, memptr, strides=None):
        layout = {"shape": tuple(shape), "strides": strides, "version": 3}
        layout |= {"typestr": f"|V{np.dtype(dtype).itemsize}", "data": (memptr.ptr or 1, False)}
        holder = SimpleNamespace(__array_interface__=layout, memory=memptr)
        self._take(np.asarray(holder).view(dtype), memptr)

    def _take(self, host, memptr):
        self.host, self.data, self.shape, self.strides = host, memptr, host.shape, host.strides
        self.dtype, self.itemsize, self.nbytes = host.dtype, host.itemsize, host.nbytes
        return self

    @property
    def __cuda_array_interface__(self):
        layout = {"shape": self.shape, "strides": self.strides, "version": 3}
        return {"typestr": self.dtype.str, "data": (self.data.ptr, False), **layout}

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self.host)

    def __getitem__(self, key):
        if isinstance(key, ndarray) and key.dtype == bool:
            gpu.to_host(8)  # the result's length
        return _wrapped(self.host[_unwrapped(key)])

    def set(self, array):
        if not self.host.flags.c_contiguous or array.dtype != self.dtype:
            raise RuntimeError("copying to a non-contiguous array, or from another dtype")
        self.host[...] = array

    def get(self):
        gpu.to_host(self.nbytes)
        return self.host.copy()

    def item(self):
        return self.get().item()

    def __bool__(self):
        return bool(self.item())

    def __int__(self):
        return int(self.item())

    def __float__(self):
        return float(self.item())


def empty(shape, dtype=float):
    gpu.refuse_in_capture("cudaMalloc")
    gpu.set_device(gpu.get_device())
    shape = (shape,) if isinstance(shape, int) else shape
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) > gpu.TOTAL_BYTES:
        raise MemoryError("Out of memory allocating so many bytes")
    block = np.zeros(size + 256, np.uint8)
    memory = UnownedMemory(block.ctypes.data + -block.ctypes.data % 256, size, block)
    return ndarray(shape, dtype, MemoryPointer(memory, 0))


def asarray(array, dtype=None):
    if isinstance(array, ndarray):
        return array
    array = np.asarray(array, dtype)
    made = empty(array.shape, array.dtype)
    made.set(array)
    return made


def _filled(value):
    def make(shape, dtype=float):
        (made := empty(shape, dtype)).fill(value)
        return made

    return make


def _wrapped(result):
    if not isinstance(result, np.ndarray | np.generic):
        return result
    host = np.asarray(result)
    memory = UnownedMemory(host.ctypes.data, host.nbytes, host)
    return ndarray.__new__(ndarray)._take(host, MemoryPointer(memory, 0))


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (list, tuple):
        return type(value)(map(_unwrapped, value))
    return value.host if isinstance(value, ndarray) else value


def _on_device(function):
    def call(*args, **options):
        with np.errstate(all="ignore"):
            result = _wrapped(function(*_unwrapped(args), **options))
        for listener in listeners:
            listener(function.__name__, args, options, result)
        return result

    return call


_names = [f"__{form}{name}__" for name in _OPERATORS.split() for form in ("", "r", "i")]
for _name in _names + _METHODS.split():
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
FUNCTIONS = {name: _on_device(getattr(np, name)) for name in _FUNCTIONS.split()}
FUNCTIONS |= {"zeros": _filled(0), "ones": _filled(1)}
