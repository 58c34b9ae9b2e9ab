"""The worker's side: candidates loaded on copies of their arrays, run for checks and for time."""

import contextlib
import ctypes
import gc
import signal
import time
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import xxhash

from ..backends import Launch, chain, shipping
from .buffers import GUARD_BYTES, Buffer
from .devices import Device, open_device
from .plan import Plan

_LONGEST_ALARM_S = 1e8
_FIRST_LAUNCH_S = 30.0


@dataclass(frozen=True)
class Outcome:
    """What one checked launch left behind."""

    digest: str
    arrays: dict[int, np.ndarray] | None  # by slot; None if the digest was known already
    changed: tuple[int, ...]  # the undeclared slots that it wrote
    seconds: float


@dataclass(frozen=True)
class Samples:
    seconds: list[float]
    elapsed_s: float
    waited_s: float


@dataclass
class _Loaded:
    plan: Plan
    buffers: list[Buffer]
    launch: Launch
    may_compile: bool  # on the host, in its next launch
    changed: set[int] = field(default_factory=set)


class Sandbox:
    def __init__(self, device: str, timeout_s: float, sanitize: bool, flush_l2: bool) -> None:
        self._device = open_device(device, exact_allocations=sanitize, flush_l2=flush_l2)
        self._host: Device = self._device if device == "cpu" else open_device("cpu")
        self._timeout_s = min(timeout_s, _LONGEST_ALARM_S)
        self._libm, self._float_state = ctypes.CDLL(None), ctypes.create_string_buffer(256)
        self._libm.fegetenv(self._float_state)
        self._uses_asan = sanitize and device == "cpu"
        self._guard = 0 if sanitize and device != "cpu" else GUARD_BYTES
        self._contents: dict[str, np.ndarray] = {}
        self._loaded: dict[int, _Loaded] = {}
        # Candidates share buffers where they can: where memory lies affects the time.
        self._buffers: weakref.WeakValueDictionary[object, Buffer] = weakref.WeakValueDictionary()

    def load(
        self,
        key: int,
        plan: Plan,
        binaries: Sequence[bytes],
        new_contents: Mapping[str, np.ndarray],
        keep: Collection[int],
    ) -> None:
        """Load a candidate, and drop all others but those in `keep`."""
        self._contents.update(new_contents)
        buffers = [self._buffer(plan, index) for index in range(len(plan.regions))]
        self._loaded = {kept: self._loaded[kept] for kept in keep}
        plans = [plan, *(loaded.plan for loaded in self._loaded.values())]
        self._contents = {r.digest: self._contents[r.digest] for p in plans for r in p.regions}
        arrays = []
        for slot in plan.slots:
            buffer = buffers[slot.region]
            arrays.append(buffer.device.view(buffer.memory, buffer.start, slot))
        kernels = shipping.loads(plan.kernels, arrays)
        zeroed = [[arrays[index] for index in indices] for indices in plan.zeroed]
        launch = chain(kernels, binaries, zeroed)
        self._loaded[key] = _Loaded(plan, buffers, launch, may_compile=plan.device != "cpu")

    def check(
        self, key: int, attempt: int, known: Collection[str], as_outputs: Sequence[int]
    ) -> Outcome:
        """One launch from poisoned outputs. The undeclared slots in `as_outputs` count as such."""
        loaded = self._loaded[key]
        plan = loaded.plan
        poisoned = [plan.slots[index] for index in (*plan.poisoned, *as_outputs)]
        for region in {plan.slots[index].region for index in plan.writable}:
            loaded.buffers[region].reset([s for s in poisoned if s.region == region], attempt)
        with self._guards_forbidden(loaded.buffers):
            launch = self._patient(loaded.launch) if loaded.may_compile else loaded.launch
            seconds, loaded.may_compile = self._timed(launch, 1), False
        contents = self._inspect(loaded)
        arrays, changed, hasher = {}, [], xxhash.xxh3_128()
        for index in (*plan.results, *plan.undeclared):
            slot = plan.slots[index]
            buffer, now = loaded.buffers[slot.region], contents[slot.region]
            if index in plan.undeclared:
                if index not in as_outputs and not buffer.has_changed(slot, now):
                    continue
                changed.append(index)
            arrays[index] = np.array(slot.view(now, buffer.start), order="C")
            hasher.update(f"{index} {slot.dtype} {slot.shape}".encode())
            hasher.update(arrays[index].reshape(-1).view(np.uint8).data)
        loaded.changed.update(changed)
        digest = hasher.hexdigest()
        return Outcome(digest, None if digest in known else arrays, tuple(changed), seconds)

    def sample(self, key: int, count: int, batch: int) -> Samples:
        """`count` times, each the mean of `batch` launches, or of one if it works in place."""
        loaded = self._loaded[key]
        plan = loaded.plan
        in_place = loaded.changed.difference(*plan.zeroed).union(plan.in_place)
        stale = {loaded.buffers[plan.slots[index].region] for index in in_place}
        waited, started, seconds = self._device.waited(), time.perf_counter(), []
        gc.disable()
        try:
            for _ in range(count):
                for buffer in stale:
                    buffer.restore()
                seconds.append(self._timed(loaded.launch, 1 if stale else batch))
        finally:
            gc.enable()
        return Samples(seconds, time.perf_counter() - started, self._device.waited() - waited)

    def inspect(self, key: int) -> None:
        self._inspect(self._loaded[key])

    def control(self) -> float:
        return self._device.control()

    def _inspect(self, loaded: _Loaded) -> list[np.ndarray]:
        slots, writable = loaded.plan.slots, sorted(loaded.plan.writable)
        return [
            buffer.inspect(
                [slot for slot in slots if slot.region == region],
                [slots[index] for index in writable if slots[index].region == region],
            )
            for region, buffer in enumerate(loaded.buffers)
        ]

    def _timed(self, launch: Launch, count: int) -> float:
        # The signal's default action ends the process, whatever code it is stuck in.
        signal.setitimer(signal.ITIMER_REAL, self._timeout_s)
        try:
            return self._device.time(launch, count)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            # A kernel that changes the rounding mode must not spoil the next one's answer.
            self._libm.fesetenv(self._float_state)

    def _patient(self, launch: Launch) -> Launch:
        """A GPU's launch returns once it is queued, and the time limit starts then."""

        def queue() -> None:
            signal.setitimer(signal.ITIMER_REAL, self._timeout_s + _FIRST_LAUNCH_S)
            launch()
            signal.setitimer(signal.ITIMER_REAL, self._timeout_s)

        return queue

    def _buffer(self, plan: Plan, index: int) -> Buffer:
        region = plan.regions[index]
        inside = {i: slot for i, slot in enumerate(plan.slots) if slot.region == index}
        written = [slot for i, slot in inside.items() if i in plan.writable]
        unclaimed = plan.undeclared if inside.keys() & plan.undeclared else ()
        views = tuple((slot.offset, slot.shape, slot.strides, slot.dtype) for slot in written)
        key = (index, region, views, unclaimed)
        buffer = self._buffers.get(key)
        if buffer is None:
            device = self._host if region.device == "cpu" else self._device
            dtype = next(iter(inside.values())).dtype
            buffer = Buffer(device, region, self._contents[region.digest], dtype, self._guard)
            self._buffers[key] = buffer
        return buffer

    @contextlib.contextmanager
    def _guards_forbidden(self, buffers: Sequence[Buffer]) -> Iterator[None]:
        watched = buffers if self._uses_asan else ()
        for buffer in watched:
            buffer.forbid_guards(True)
        yield
        for buffer in watched:
            buffer.forbid_guards(False)
