"""What the cuTile workloads share. They run on a GPU if there is one, else on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import cuda
from ..backends.cutile import adapter
from ..targets import Target

ct = adapter.tile()


class Arrays:
    """Seeded inputs and outputs on one device, with the inputs also on the host."""

    def __init__(self, device: str | None, gpu_dtype: type = np.float32) -> None:
        self._is_gpu = Target.detect(device).kind == "gpu"
        self._dtype = gpu_dtype if self._is_gpu else np.float32
        self._rng = np.random.default_rng(0)
        self.host: list[np.ndarray] = []  # so that a reference needs no GPU library

    def random(self, *shape: int) -> Any:
        values: np.ndarray = self._rng.standard_normal(shape, np.float32).astype(self._dtype)
        self.host.append(values.astype(np.float32, copy=False))
        return cuda.cupy().asarray(values) if self._is_gpu else values

    def empty(self, *shape: int) -> Any:
        return (cuda.cupy() if self._is_gpu else np).empty(shape, self._dtype)


def is_useful(tile: int, extent: int, choices: Sequence[int]) -> bool:
    """False if a smaller choice covers the extent too."""
    return not any(extent <= other < tile for other in choices)
