"""The worker's copy of one region, between guard zones."""

import ctypes
from collections.abc import Sequence

import numpy as np

from ..arrays import float_info, is_inexact
from ..errors import TrialFailure
from .devices import Device
from .plan import Region, Slot

GUARD_BYTES = 64 << 10
_PATTERN_ITEMS = 4099  # a prime, so that the pattern does not line up with rows or tiles


class Buffer:
    def __init__(
        self, device: Device, region: Region, content: np.ndarray, dtype: np.dtype, guard: int
    ) -> None:
        self.device = device
        self.start = guard + region.phase
        self.stop = self.start + region.size
        # Each buffer has its own guards, so that copying one guard into another shows.
        rng = np.random.default_rng()
        before, after = (_trap_bytes(dtype, size, rng) for size in (self.start, guard))
        self.image = np.concatenate([before[len(before) - self.start :], content, after[:guard]])
        self.memory = device.allocate(len(self.image))
        device.upload(self.memory, self.image)
        self._original = None

    def reset(self, poisoned: Sequence[Slot], attempt: int) -> None:
        """Put back the caller's content, with poison in arrays that must not be read first."""
        content = self.image[self.start : self.stop].copy()
        for slot in poisoned:
            pattern = _poison(slot.dtype, attempt)
            slot.view(content)[...] = np.resize(pattern, slot.shape)
        self.device.upload(self.memory[self.start : self.stop], content)

    def restore(self) -> None:
        """Put back the caller's content, quickly."""
        if self._original is None:
            self._original = self.device.resident(self.image[self.start : self.stop])
        self.device.copy(self.memory[self.start : self.stop], self._original)

    def inspect(self, slots: Sequence[Slot], writable: Sequence[Slot]) -> np.ndarray:
        """The content now. Raises if a byte outside the `writable` arrays has changed."""
        now = masked = self.device.download(self.memory)
        if writable:
            masked = now.copy()
            for slot in writable:
                original = slot.view(self.image, self.start, raw=True)
                slot.view(masked, self.start, raw=True)[...] = original
        if not np.array_equal(masked, self.image):
            raise TrialFailure("memory_error", self._blame(masked, slots, writable))
        return now

    def has_changed(self, slot: Slot, now: np.ndarray) -> bool:
        before, after = (slot.view(data, self.start, raw=True) for data in (self.image, now))
        return not np.array_equal(before, after)

    def forbid_guards(self, forbidden: bool) -> None:
        """Tell AddressSanitizer, which then catches reads of the guards too."""
        mark = ctypes.CDLL(None)[f"__asan_{'' if forbidden else 'un'}poison_memory_region"]
        for guard in (self.memory[: self.start], self.memory[self.stop :]):
            mark(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(len(guard)))

    def _blame(self, masked: np.ndarray, slots: Sequence[Slot], writable: Sequence[Slot]) -> str:
        first = int(np.argmax(masked != self.image))
        label = slots[0].label
        if first < self.start:
            return f"it wrote {self.start - first} bytes before the start of {label}"
        if first >= self.stop:
            return f"it wrote past the end of {label}, at byte {first - self.stop} beyond it"
        for slot in slots:
            if slot not in writable and self.has_changed(slot, masked):
                return f"it wrote into {slot.label}, which is not among outputs, inouts or scratch"
        return f"it wrote between the elements of {label}, which is a strided view"


def _trap_bytes(dtype: np.dtype, size: int, rng: np.random.Generator) -> np.ndarray:
    """At least `size` bytes that spoil a result if read, and change under any arithmetic.

    For floats these are signalling NaNs with random payloads.
    """
    if dtype.kind == "c":
        dtype = np.finfo(dtype).dtype
    item = dtype.itemsize
    noise = rng.integers(1, 255, -(-size // item) * item, np.uint8)
    if not is_inexact(dtype) or item not in (2, 4, 8):
        return noise
    info = float_info(dtype)
    exponent = ((1 << info.nexp) - 1) << info.nmant
    payload = noise.view(f"u{item}") & ((1 << (info.nmant - 1)) - 1)
    return (payload | 1 | exponent).view(np.uint8)


def _poison(dtype: np.dtype, attempt: int) -> np.ndarray:
    """Values that differ, element by element, from those of the attempts before and after."""
    rng = np.random.default_rng(0)
    if is_inexact(dtype):
        if attempt % 2 == 0:
            return np.full(_PATTERN_ITEMS, np.nan).astype(dtype)
        # NaN alone would not do: fmax and comparisons ignore it.
        large = min(float(float_info(dtype).max), 1e300) / 4
        return (rng.choice([-large, large], _PATTERN_ITEMS) * (attempt % 4 - 2)).astype(dtype)
    if dtype.kind == "b":
        return rng.integers(0, 2, _PATTERN_ITEMS) == attempt % 2
    noise = rng.integers(1, 255, _PATTERN_ITEMS * dtype.itemsize, np.uint8)
    return (~noise if attempt % 2 else noise).view(dtype)
