"""All that differs between devices: allocate, copy, time. `Cpu` documents the interface."""

import collections
import contextlib
import ctypes
import functools
import mmap
import os
import statistics
import time
from typing import Any

import numpy as np

from ...backends import Launch, launching
from ...interop import cuda, pytorch
from ...interop.arrays import device_index, is_foreign
from ..compare.pieces import pieces
from ..compare.snapshots import Snapshot
from .plan import PAGE, Slot

_FENCE = 64 << 20  # address space only
_HUGE_PAGES_FROM = 4 << 20  # as NumPy does it, so that a copy is as fast as the original
_FLUSHES = 2  # times the size of L2
_SHORTEST_S = 1e-12
_LATE_S = 2e-4
_LEAST_LEAD_S, _MOST_LEAD_S = 1e-4, 2e-3


class Cpu:
    """The host's memory and clock."""

    def __init__(self) -> None:
        data = np.linspace(1, 2, 2048)
        self._square_roots = functools.partial(np.sqrt, data, out=np.empty_like(data))

    def allocate(self, size: int) -> np.ndarray:
        """Memory that starts on a page."""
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

    def resident(self, snapshot: Snapshot) -> np.ndarray:
        """The snapshot's bytes in this device's memory, only to be read."""
        return snapshot.whole()

    def view(self, memory: np.ndarray, slot: Slot) -> Any:
        """The slot's array within its region's memory, as a kernel gets it."""
        return host_tensor(slot.view(memory)) if slot.is_torch else slot.view(memory)

    def time(self, launch: Launch, count: int, picks_streams: bool = False) -> float:
        """The mean seconds of `count` launches, all of which have ended on return."""
        repeats = range(count)
        started = time.perf_counter()
        for _ in repeats:
            launch()
        return (time.perf_counter() - started) / count

    def synchronize(self) -> None:
        """Wait for the work on all streams. On a CPU, a launch has ended when it returns."""

    def control(self) -> float:
        """The seconds that a fixed workload takes now, which tell whether the device is slow."""
        return min(self.time(self._square_roots, 40) for _ in range(3))

    def waited(self) -> float:
        """The seconds so far that threads were ready to run but had no core, as Linux counts."""
        total = 0.0
        with contextlib.suppress(OSError, ValueError, IndexError):
            for thread in os.listdir("/proc/self/task"):
                with open(f"/proc/self/task/{thread}/schedstat") as counters:
                    total += int(counters.read().split()[1]) / 1e9
        return total


class Gpu:
    """A GPU's memory and clock through CuPy, on the default stream, which torch shares."""

    def __init__(self, index: int, exact_allocations: bool, flush_l2: bool) -> None:
        self._index, self._exact_allocations, self._flush_l2 = index, exact_allocations, flush_l2
        self._cupy = cuda.cupy()
        self._cupy.cuda.Device(index).use()
        self._context = cuda.context_of(index)
        self._start, self._end = self._cupy.cuda.Event(), self._cupy.cuda.Event()
        self._mark = self._cupy.cuda.Event(disable_timing=True)

    def allocate(self, size: int) -> Any:
        if self._exact_allocations:  # so that compute-sanitizer sees where each array ends
            return self._unpooled(size)
        memory = self._unpooled(size + PAGE)
        start = -memory.data.ptr % PAGE
        return memory[start : start + size]

    def resident(self, snapshot: Snapshot) -> Any:
        memory = self._unpooled(snapshot.nbytes)
        for piece in pieces(snapshot.shape, self._cupy):
            memory[piece].set(snapshot[piece])
        return memory

    def view(self, memory: Any, slot: Slot) -> Any:
        dtype = _exchanged_as(slot.dtype) if slot.is_torch else slot.dtype
        array = self._cupy.ndarray(slot.shape, dtype, memory.data + slot.offset, slot.strides)
        return _as_tensor(array, slot.dtype, f"cuda:{self._index}") if slot.is_torch else array

    def time(self, launch: Launch, count: int, picks_streams: bool = False) -> float:
        if picks_streams:
            launch = functools.partial(cuda.on_stream, 0, launch)  # it may leave another current
        return statistics.fmean(self._once(launch, picks_streams) for _ in range(count))

    def synchronize(self) -> None:
        self._cupy.cuda.runtime.deviceSynchronize()

    def control(self) -> float:
        return self.time(self._flush if self._flush_l2 else launching.delay, 3)

    def waited(self) -> float:
        return 0.0

    def _once(self, launch: Launch, picks_streams: bool) -> float:
        library = self._cupy.cuda
        launching.delay()  # which keeps the GPU busy while Python queues the rest
        if self._flush_l2:
            self._flush()
        if picks_streams:
            self._hold_all_streams()
        self._start.record()
        launch()
        if picks_streams:
            self._join_all_streams()
        self._end.record()
        library.runtime.deviceSynchronize()
        return library.get_elapsed_time(self._start, self._end) / 1e3

    def _hold_all_streams(self) -> None:
        """Work on any stream starts only after what is queued now."""
        if events := cuda.context_events():
            self._mark.record()
            events.wait(self._context, self._mark.ptr)
        else:
            self._cupy.cuda.runtime.deviceSynchronize()

    def _join_all_streams(self) -> None:
        """This stream waits for the work on all of them."""
        if events := cuda.context_events():
            events.record(self._context, self._mark.ptr)
            self._cupy.cuda.get_current_stream().wait_event(self._mark)
        else:
            self._cupy.cuda.runtime.deviceSynchronize()

    def _flush(self) -> None:
        self._flush_buffer.data.memset_async(0, self._flush_buffer.nbytes)

    @functools.cached_property
    def _flush_buffer(self) -> Any:
        return self._unpooled(_FLUSHES * cuda.properties(self._index)["l2_bytes"])

    def _unpooled(self, size: int) -> Any:
        """Allocate outside CuPy's pool, so that freeing it returns the memory to the driver."""
        self._cupy.get_default_memory_pool().free_all_blocks()
        with self._cupy.cuda.using_allocator(None):
            return self._cupy.empty(size, np.uint8)


class TorchGpu:
    """A GPU's clock through Triton's `driver`. It times launches as `do_bench` does."""

    def __init__(self, driver: Any, flush_l2: bool) -> None:
        self._driver, self._gpu, self._flush_l2 = driver, driver.get_device_interface(), flush_l2
        self._cache, self._waited = driver.get_empty_cache_for_benchmark(), 0.0
        self._queuing_s = collections.deque([0.0], 3)  # the host's time for the latest launches

    def time(self, launch: Launch, count: int, picks_streams: bool = False) -> float:
        """The mean time, without launches during which this thread was stalled, as by a compile."""
        taken = []
        for _ in range(count):
            start, end = (self._gpu.Event(enable_timing=True) for _ in "12")
            before = time.perf_counter() - time.thread_time()
            # The GPU must be busy while Python queues the launch, or the events would time Python.
            lead_s = min(_LEAST_LEAD_S + 2 * min(self._queuing_s), _MOST_LEAD_S)
            if not pytorch.keep_gpu_busy(self._gpu, lead_s) or self._flush_l2:
                self._flush()
            started = time.perf_counter()
            start.record()
            launch()
            end.record()
            self._queuing_s.append(time.perf_counter() - started)
            taken.append((start, end, time.perf_counter() - time.thread_time() - before))
        self.synchronize()
        prompt = [one for one in taken if one[2] < _LATE_S]
        self._waited += 0 if prompt else sum(late_s for _, _, late_s in taken)
        mean_ms = statistics.fmean(start.elapsed_time(end) for start, end, _ in prompt or taken)
        return max(_SHORTEST_S, mean_ms / 1e3)

    def synchronize(self) -> None:
        self._gpu.synchronize()

    def control(self) -> float:
        return self.time(self._flush, 3)

    def waited(self) -> float:
        return self._waited

    def _flush(self) -> None:
        self._driver.clear_cache(self._cache)


Device = Cpu | Gpu  # its memory is a flat array of bytes, in NumPy or in CuPy
Clock = Device | TorchGpu


def open_device(name: str, *, exact_allocations: bool = False, flush_l2: bool = True) -> Device:
    return Cpu() if name == "cpu" else Gpu(device_index(name), exact_allocations, flush_l2)


def host_tensor(array: np.ndarray) -> Any:
    return _as_tensor(array.view(_exchanged_as(array.dtype)), array.dtype, "cpu")


def _exchanged_as(dtype: np.dtype) -> np.dtype:
    """Libraries cannot hand each other types like bfloat16, so those go as integers."""
    return np.dtype(f"i{dtype.itemsize}") if is_foreign(dtype) else dtype


def _as_tensor(array: Any, dtype: np.dtype, device: str) -> Any:
    import torch

    wanted = getattr(torch, dtype.name)
    if 0 in array.shape:
        return torch.empty(array.shape, dtype=wanted, device=device)
    return (torch.from_numpy if device == "cpu" else torch.from_dlpack)(array).view(wanted)
