"""Streams, events, memory and the runtime."""

import contextlib
import ctypes
import itertools
import os
import threading
import time
from types import SimpleNamespace

# These two are the real ones. The driver that they call is libcuda.c.
from cupy_backends.cuda.api import driver  # noqa: F401
from cupy_backends.cuda.libs import nvrtc  # noqa: F401

from . import gpu

_handles = itertools.count(1000)
_PROPERTIES = {
    "name": b"Test double",
    "multiProcessorCount": 132,
    "major": 9,
    "minor": 0,
    "sharedMemPerMultiprocessor": 233472,
    "l2CacheSize": gpu.L2_BYTES,
    "totalGlobalMem": gpu.TOTAL_BYTES,
    "warpSize": 32,
    "memoryBusWidth": 5120,
}


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self._owner = ptr, size, owner
        self.device_id = gpu.get_device() if device_id < 0 else device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def memset_async(self, value, size):
        ctypes.memset(self.ptr, value, min(size, 4096))
        gpu.is_l2_cold = size >= gpu.L2_BYTES


class Device:
    def __init__(self, index):
        self.id = index

    def use(self):
        gpu.set_device(self.id)


class Event:
    def __init__(self, disable_timing=False):
        self.ptr = next(_handles)
        gpu.events[self.ptr] = self

    def record(self, stream=None):
        self.clock = gpu.clocks[(stream or get_current_stream()).ptr]
        self.recorded = time.perf_counter()


class Stream:
    """As in CuPy, `with` keeps a stack that `use` knows nothing of."""

    def __init__(self, non_blocking=False, _handle=None):
        self.ptr = next(_handles) if _handle is None else _handle
        gpu.clocks.setdefault(self.ptr, max(gpu.clocks.values()))

    @classmethod
    def from_external(cls, obj):
        return cls(_handle=obj.__cuda_stream__()[1])

    def __cuda_stream__(self):
        return 0, self.ptr

    def use(self):
        _thread.current = self
        return self

    def __enter__(self):
        _thread.stack.append(self)
        return self.use()

    def __exit__(self, *_):
        _thread.stack.pop()
        _thread.stack[-1].use()

    def wait_event(self, event):
        gpu.clocks[self.ptr] = max(gpu.clocks[self.ptr], event.clock)

    def synchronize(self):
        gpu.refuse_in_capture("waiting")

    def is_capturing(self):
        return self.ptr in gpu.capturing

    def begin_capture(self):
        gpu.capturing[self.ptr] = True

    def end_capture(self):
        if not gpu.capturing.pop(self.ptr):
            raise RuntimeError("cudaErrorStreamCaptureInvalidated")
        return SimpleNamespace(launch=lambda: None)  # the work was done as it was captured


class _Thread(threading.local):
    def __init__(self):
        self.current = Stream(_handle=0)
        self.stack = [self.current]


def get_current_stream(device_id=-1):
    return _thread.current


def get_elapsed_time(start, end):
    return (end.recorded - start.recorded + end.clock - start.clock) * 1e3


def _malloc_async(size, stream):
    memory = ctypes.create_string_buffer(size)
    _in_streams[ctypes.addressof(memory)] = memory
    return ctypes.addressof(memory)


_thread, _in_streams = _Thread(), {}
using_allocator = contextlib.nullcontext
runtime = SimpleNamespace(
    cudaDevAttrMemoryClockRate=36,
    deviceGetAttribute=lambda attribute, device: 2_619_000,
    deviceSynchronize=gpu.synchronize,
    driverGetVersion=lambda: 13050,
    free=lambda ptr: gpu.refuse_in_capture("cudaFree"),
    freeAsync=lambda ptr, stream: _in_streams.pop(ptr),
    getDevice=gpu.get_device,
    getDeviceCount=lambda: int(os.environ.get("DOUBLE_GPUS", 1)),
    getDeviceProperties=lambda device: _PROPERTIES,
    mallocAsync=_malloc_async,
    pointerGetAttributes=lambda address: SimpleNamespace(device=0),
    setDevice=gpu.set_device,
)
