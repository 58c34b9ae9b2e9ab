"""A stand-in for the parts of CuPy that costmodel uses, in host memory. It is no GPU."""

import contextlib
import ctypes
import sys
import time
from types import SimpleNamespace

import numpy as np

# These two are the real ones. The driver that they call is libcuda.c.
from cupy_backends.cuda.api import driver
from cupy_backends.cuda.libs import nvrtc


class MemoryPointer:
    def __init__(self, block, offset=0):
        self.block, self.offset = block, offset
        self.ptr = block.ctypes.data + offset

    def __add__(self, offset):
        return MemoryPointer(self.block, self.offset + offset)

    def copy_from_device_async(self, src, size):
        ctypes.memmove(self.ptr, src.ptr, size)

    def memset_async(self, value, size):
        ctypes.memset(self.ptr, value, min(size, 4096))


class ndarray:
    device = SimpleNamespace(id=0)

    def __init__(self, shape, dtype, memptr, strides=None):
        self.host = np.ndarray(shape, dtype, memptr.block, memptr.offset, strides)
        self.data = memptr
        self.shape, self.strides = self.host.shape, self.host.strides
        self.dtype, self.nbytes = self.host.dtype, self.host.nbytes

    def __getitem__(self, key):
        view = self.host[key]
        pointer = self.data + (view.ctypes.data - self.data.ptr)
        return ndarray(view.shape, view.dtype, pointer, view.strides)

    @property
    def __cuda_array_interface__(self):
        return {**self.host.__array_interface__, "strides": self.strides}

    def set(self, array):
        self.host[...] = array

    def get(self):
        return self.host.copy()

    def fill(self, value):
        self.host.fill(value)


def empty(shape, dtype):
    if np.prod(shape) > 2**30:
        raise MemoryError("Out of memory allocating so many bytes")
    block = np.zeros(int(np.prod(shape)) * np.dtype(dtype).itemsize, np.uint8)
    return ndarray(shape, dtype, MemoryPointer(block))


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


def asarray(array):
    if isinstance(array, ndarray):
        if array.device.id == 0:
            return array
        array = array.host  # as in CuPy, one from another device is copied
    made = empty(array.shape, array.dtype)
    made.set(array)
    return made


class _Device(contextlib.nullcontext):
    def __init__(self, index):
        super().__init__(self)

    def use(self):
        pass

    synchronize = use


class _Event:
    def record(self):
        self.seconds = time.perf_counter()


class _Stream:
    def __init__(self, ptr):
        self.ptr = ptr

    @classmethod
    def from_external(cls, obj):
        return cls(obj.__cuda_stream__()[1])

    def is_capturing(self):
        return self.ptr == CAPTURING

    def __enter__(self):
        _streams.append(self)

    def __exit__(self, *_):
        _streams.pop()


_environment = SimpleNamespace(_log=lambda message: None)  # for the real modules below
CAPTURING = 99  # the handle of a stream that records a graph
_streams = [_Stream(0)]
_PROPERTIES = {
    "name": b"Test double",
    "multiProcessorCount": 132,
    "major": 9,
    "minor": 0,
    "sharedMemPerMultiprocessor": 233472,
    "l2CacheSize": 50 << 20,
    "warpSize": 32,
    "memoryBusWidth": 5120,
}

cuda = sys.modules["cupy.cuda"] = SimpleNamespace(
    driver=driver,
    nvrtc=nvrtc,
    Device=_Device,
    Event=_Event,
    Stream=_Stream,
    get_current_stream=lambda: _streams[-1],
    get_elapsed_time=lambda start, end: (end.seconds - start.seconds) * 1e3,
    using_allocator=contextlib.nullcontext,
    runtime=SimpleNamespace(
        cudaDevAttrMemoryClockRate=36,
        memcpyDeviceToHost=2,
        deviceGetAttribute=lambda attribute, device: 2_619_000,
        deviceSynchronize=lambda: None,
        driverGetVersion=lambda: 13050,
        free=lambda ptr: None,
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: _PROPERTIES,
        memcpy=lambda dst, src, size, kind: ctypes.memmove(dst, src, size),
    ),
)
