"""What a worker is told about one candidate: plain data, with arrays replaced by slots."""

from dataclasses import dataclass, replace

import numpy as np

PAGE = 4096


@dataclass(frozen=True)
class Region:
    """A range of the caller's memory. Arrays that overlap lie in one region."""

    device: str
    size: int
    phase: int  # its address modulo the page size
    digest: str  # of its content


@dataclass(frozen=True)
class Slot:
    """One array, as a view of a region."""

    region: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    is_torch: bool
    label: str

    def view(self, content: np.ndarray, start: int = 0, *, raw: bool = False) -> np.ndarray:
        """This array within host bytes whose region begins at `start`. `raw` hides the dtype."""
        size = self.dtype.itemsize
        dtype = np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}") if raw else self.dtype
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        return np.ndarray(self.shape, dtype, content.data, start + self.offset, self.strides)


@dataclass(frozen=True)
class Plan:
    kernels: tuple[bytes, ...]  # as `shipping.dumps` gives them
    regions: tuple[Region, ...]
    slots: tuple[Slot, ...]
    # The rest are indices into `slots`.
    results: tuple[int, ...]  # declared outputs and inouts, in the reference's order
    poisoned: tuple[int, ...]  # written before they are read
    in_place: tuple[int, ...]  # read and written
    zeroed: tuple[tuple[int, ...], ...]  # for each kernel
    undeclared: tuple[int, ...]  # given to a kernel with no roles, which may change them

    @property
    def writable(self) -> set[int]:
        return set(self.poisoned).union(self.in_place, self.undeclared, *self.zeroed)

    @property
    def device(self) -> str:
        return max((region.device for region in self.regions), default="cpu")

    def misaligned(self) -> "Plan":
        """With arrays that lie on 32 bytes moved by 16, which is all that allocators promise."""
        moved = {
            s.region for s in self.slots if (self.regions[s.region].phase + s.offset) % 32 == 0
        }
        regions = [
            replace(region, phase=(region.phase + 16 * (index in moved)) % PAGE)
            for index, region in enumerate(self.regions)
        ]
        return replace(self, regions=tuple(regions))
