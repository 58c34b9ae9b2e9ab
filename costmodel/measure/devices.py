"""All that differs between devices: allocate, copy, time."""

import contextlib
import ctypes
import mmap
import os
import time
from typing import Any, Protocol

import numpy as np

from .. import cuda
from ..arrays import device_index, is_foreign
from ..backends import Launch, cubin
from .plan import PAGE, Slot

_FENCE = 64 << 20  # address space only
_HUGE_PAGES_FROM = 4 << 20  # as NumPy does it, so that a copy is as fast as the original
_FLUSH_BYTES = 256 << 20


class Device(Protocol):
    """Memory is a flat array of bytes in the device's own array library."""

    def allocate(self, size: int) -> Any:
        """Memory that starts on a page."""

    def upload(self, memory: Any, content: np.ndarray) -> None: ...

    def download(self, memory: Any) -> np.ndarray:
        """The content on the host. It may be a view."""

    def resident(self, content: np.ndarray) -> Any:
        """Memory with this content, only to be read."""

    def copy(self, destination: Any, source: Any) -> None: ...

    def view(self, memory: Any, start: int, slot: Slot) -> Any: ...

    def time(self, launch: Launch, count: int) -> float:
        """The mean seconds of `count` launches, all of which have ended on return."""

    def control(self) -> float:
        """The seconds that a fixed piece of work takes now."""

    def waited(self) -> float:
        """The seconds so far that launches have had to wait for other programs, where known."""


def open_device(name: str, *, exact_allocations: bool = False, flush_l2: bool = True) -> Device:
    return Cpu() if name == "cpu" else Gpu(device_index(name), exact_allocations, flush_l2)


class Cpu:
    def __init__(self) -> None:
        self._control_data = np.linspace(1, 2, 2048)
        self._control_out = np.empty_like(self._control_data)

    def allocate(self, size: int) -> np.ndarray:
        # Inaccessible pages on both sides turn a write far out of bounds into a clean crash.
        whole_pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        mapping = mmap.mmap(-1, whole_pages + 2 * _FENCE, flags=mmap.MAP_PRIVATE)
        memory = np.frombuffer(mapping, np.uint8)
        for start in (0, _FENCE + whole_pages):
            fence = ctypes.c_void_p(memory.ctypes.data + start)
            ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(_FENCE), 0)
        if size >= _HUGE_PAGES_FROM:
            with contextlib.suppress(OSError, AttributeError):
                mapping.madvise(mmap.MADV_HUGEPAGE, _FENCE, whole_pages)
        return memory[_FENCE : _FENCE + size]

    def upload(self, memory: np.ndarray, content: np.ndarray) -> None:
        memory[:] = content

    def download(self, memory: np.ndarray) -> np.ndarray:
        return memory

    def resident(self, content: np.ndarray) -> np.ndarray:
        return content

    copy = upload

    def view(self, memory: np.ndarray, start: int, slot: Slot) -> Any:
        if slot.is_torch and 0 not in slot.shape:
            import torch

            return _as_tensor(
                torch.from_numpy(slot.view(memory, start, raw=is_foreign(slot.dtype))), slot
            )
        return _empty_tensor(slot, "cpu") if slot.is_torch else slot.view(memory, start)

    def time(self, launch: Launch, count: int) -> float:
        repeats = range(count)
        started = time.perf_counter()
        for _ in repeats:
            launch()
        return (time.perf_counter() - started) / count

    def control(self) -> float:
        return min(self.time(self._square_roots, 40) for _ in range(3))

    def waited(self) -> float:
        """Linux counts how long each thread was ready to run but had no core."""
        total = 0.0
        with contextlib.suppress(OSError, ValueError, IndexError):
            for thread in os.listdir("/proc/self/task"):
                with open(f"/proc/self/task/{thread}/schedstat") as counters:
                    total += int(counters.read().split()[1]) / 1e9
        return total

    def _square_roots(self) -> None:
        np.sqrt(self._control_data, out=self._control_out)


class Gpu:
    """Everything runs on the default stream, which CuPy and torch share."""

    def __init__(self, index: int, exact_allocations: bool, flush_l2: bool) -> None:
        self._flush_l2 = flush_l2
        self._index = index
        self._cupy = cuda.cupy()
        self._cupy.cuda.Device(index).use()
        self._exact_allocations = exact_allocations
        self._flush_buffer = self._unpooled(_FLUSH_BYTES)
        self._start, self._end = self._cupy.cuda.Event(), self._cupy.cuda.Event()

    def allocate(self, size: int) -> Any:
        if self._exact_allocations:  # so that compute-sanitizer sees where each array ends
            return self._unpooled(size)
        memory = self._unpooled(size + PAGE)
        start = -memory.data.ptr % PAGE
        return memory[start : start + size]

    def upload(self, memory: Any, content: np.ndarray) -> None:
        memory.set(content)

    def download(self, memory: Any) -> np.ndarray:
        return memory.get()

    def resident(self, content: np.ndarray) -> Any:
        self.upload(memory := self._unpooled(len(content)), content)
        return memory

    def copy(self, destination: Any, source: Any) -> None:
        destination.data.copy_from_device_async(source.data, source.nbytes)

    def view(self, memory: Any, start: int, slot: Slot) -> Any:
        dtype = (
            f"i{slot.dtype.itemsize}" if slot.is_torch and is_foreign(slot.dtype) else slot.dtype
        )
        pointer = memory.data + start + slot.offset
        array = self._cupy.ndarray(slot.shape, dtype, pointer, slot.strides)
        if not slot.is_torch:
            return array
        if 0 in slot.shape:
            return _empty_tensor(slot, f"cuda:{self._index}")
        import torch

        return _as_tensor(torch.from_dlpack(array), slot)

    def time(self, launch: Launch, count: int) -> float:
        total = 0.0
        for _ in range(count):
            # Either keeps the GPU busy while Python queues the launch.
            self._flush() if self._flush_l2 else cubin.delay()
            total += self._between_events(launch)
        return total / count

    def control(self) -> float:
        return self.time(self._flush, 3)

    def waited(self) -> float:
        return 0.0

    def _unpooled(self, size: int) -> Any:
        """Once freed, the caller can have it. The pool is for a Python function's temporaries."""
        self._cupy.get_default_memory_pool().free_all_blocks()
        with self._cupy.cuda.using_allocator(None):
            return self._cupy.empty(size, np.uint8)

    def _flush(self) -> None:
        self._flush_buffer.data.memset_async(0, _FLUSH_BYTES)

    def _between_events(self, launch: Launch) -> float:
        self._start.record()
        launch()
        self._end.record()
        # The whole device, in case a Python function used a stream of its own.
        self._cupy.cuda.runtime.deviceSynchronize()
        return self._cupy.cuda.get_elapsed_time(self._start, self._end) / 1e3


def _as_tensor(tensor: Any, slot: Slot) -> Any:
    import torch

    return tensor.view(getattr(torch, slot.dtype.name))


def _empty_tensor(slot: Slot, device: str) -> Any:
    import torch

    return torch.empty(slot.shape, dtype=getattr(torch, slot.dtype.name), device=device)
