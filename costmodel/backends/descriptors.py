"""Helpers with which backends make thousands of launch descriptors quickly."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..interop import cuda, pytorch
from ..interop.arrays import NOWHERE, Layout, is_array, is_cupy_array, outline_of
from ..structure import ArrayExtent

_ALIGNED = 16  # bytes
_LARGEST = 2**62
_MOST_INTEGERS = 4096


class LastArguments:
    """Tells whether a launch has other arguments than the one before. It rarely does."""

    def __init__(self) -> None:
        self._values: tuple[Any, ...] | None = None
        self._is_object: list[bool] = []
        self._objects: list[Any] = []

    def have_changed(self, values: tuple[Any, ...]) -> bool:
        objects = itertools.compress(values, self._is_object)
        # Identity is tested first, because `==` on different arrays would compare their elements.
        if all(map(operator.is_, objects, self._objects)) and values == self._values:
            return False
        self._values, self._is_object = values, [type(v) not in (int, float) for v in values]
        self._objects = list(itertools.compress(values, self._is_object))
        return True


def words_for(arguments: Iterable[Any]) -> tuple[Any, ...]:
    """`LaunchDescriptor.words` for these arrays and scalars."""
    return _interned(tuple(map(_word_of, arguments)))


def _word_of(value: Any) -> Any:
    if is_array(value):
        start, stop = (layout := outline_of(value)).span
        misalignment = layout.address % _ALIGNED // layout.dtype.itemsize
        return ArrayExtent(stop - start, misalignment, _integers_in(value, layout))
    is_whole = isinstance(value, int | np.integer) and abs(int(value)) < _LARGEST
    return int(value) if is_whole else None


def _integers_in(array: Any, layout: Layout) -> bytes:
    """Those of a small array that may hold lengths, offsets or indices."""
    is_index = layout.dtype.kind in "iu" and layout.dtype.itemsize >= 2 and layout.order == "C"
    if not is_index or layout.device == NOWHERE or math.prod(layout.shape) > _MOST_INTEGERS:
        return b""
    # A copy to the host would end the capture of a CUDA graph.
    if layout.is_torch:
        is_capturing = array.is_cuda and pytorch.loaded().cuda.is_current_stream_capturing()
        values = (
            [] if is_capturing or pytorch.is_marked(array, pytorch.NO_VALUES) else array.tolist()
        )
    elif is_cupy_array(array):
        is_capturing = cuda.is_capturing(cuda.cupy().cuda.get_current_stream().ptr)
        values = [] if is_capturing else array.get()
    else:
        values = array if isinstance(array, np.ndarray) else []
    return np.array(values, layout.dtype).astype(np.int64).tobytes()


@functools.lru_cache(maxsize=512)
def _interned(words: tuple[Any, ...]) -> tuple[Any, ...]:
    """Equal tuples become one object, since feature extraction groups launches by its id."""
    return words
