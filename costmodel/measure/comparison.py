"""Holding an output against what is expected, on the output's own device."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import float_info, is_foreign, is_inexact, library_of
from .pieces import Piece, pieces, start_of
from .tolerance import Tolerance

_SHORTEST_AXIS = 16
_MEDIAN_SAMPLE, _UPDATE_SAMPLE = 100_003, 10_007
_ROUNDINGS, _SKIPPED_RUN = 8, 8
_TF32_ATOL = 1.5
_SKIPPED = "they are exactly zero or unchanged, as if skipped; set rtol if that is right"


@dataclass(frozen=True)
class Values:
    """An array with at least one axis. Types like bfloat16 are held as their bits."""

    data: Any
    dtype: np.dtype

    @classmethod
    def in_words(cls, words: Any, dtype: np.dtype) -> "Values":
        return cls(words.view(_storage(dtype))[..., 0], dtype)

    def __getitem__(self, piece: Piece) -> Any:
        return _decoded(self.data[piece], self.dtype)


class Expected:
    """What an output of this dtype should hold. `source` is on the host, and read by pieces."""

    def __init__(self, source: Any, dtype: np.dtype, library: Any = np) -> None:
        self.shape: tuple[int, ...] = source.shape
        self._source, self._library, self._resident = source, library, None
        # The output cannot be closer than its own type allows.
        is_narrowed = is_inexact(dtype) and (source.dtype.kind != "c" or dtype.kind == "c")
        self._dtype = (dtype if is_narrowed else source.dtype).newbyteorder("=")
        if library is not np:
            resident = library.empty(self.shape, _storage(self._dtype))
            for piece in pieces(self.shape, library):
                resident[piece] = library.asarray(self._narrowed(piece))
            self._resident = resident

    def __getitem__(self, piece: Piece) -> Any:
        held = self._narrowed(piece) if self._resident is None else self._resident[piece]
        return _decoded(held, self._dtype)

    def size_in(self, values: Any) -> Any:
        size = abs(_as_float(values))
        return self._library.where(self._library.isfinite(size), size, size.dtype.type(0))

    def typical_size(self, piece: Piece) -> Any:
        """The scale of the rounding error in sums that cancel.

        It is the smallest of the means along each long axis, so that neither one huge value nor
        a few huge rows excuse errors elsewhere. With fewer than two long axes it is the median.
        """
        median, means, _ = self.scale
        lines = [mean[_across(piece, axis)] for axis, mean in means.items()]
        return functools.reduce(self._library.minimum, lines) if lines else median

    @functools.cached_property
    def scale(self) -> tuple[float, dict[int, Any], float]:
        """The median size of the values that are not zero, and their means along each long axis.

        And from 0 to 1, how far the sizes scatter, as they do where sums cancel.
        """
        library, shape = self._library, self.shape
        axes = [axis for axis, extent in enumerate(shape) if extent >= _SHORTEST_AXIS]
        lines = {a: (*shape[:a], 1, *shape[a + 1 :]) for a in axes if len(axes) > 1}
        sums = {axis: library.zeros(lines[axis], np.float64) for axis in lines}
        counts = {axis: library.zeros(lines[axis], np.int64) for axis in lines}
        total = 0
        for piece in pieces(shape, library):
            size = self.size_in(self[piece])
            is_some = size > 0
            total += int(is_some.sum())
            for axis in lines:
                line = _across(piece, axis)
                sums[axis][line] += size.sum(axis, dtype=np.float64, keepdims=True)
                counts[axis][line] += is_some.sum(axis, keepdims=True)
        if not total:
            return 0.0, {}, 1.0
        step, seen, sample = max(1, total // _MEDIAN_SAMPLE), 0, []
        for piece in pieces(shape, library):
            size = self.size_in(self[piece])
            nonzero = size[size > 0]
            sample.append(nonzero[-seen % step :: step].copy())
            seen += len(nonzero)
        ordered = library.sort(library.concatenate(sample))
        median = float(ordered[(len(ordered) - 1) // 2]) / 2 + float(ordered[len(ordered) // 2]) / 2
        middle_half = float(ordered[len(ordered) * 3 // 4] - ordered[len(ordered) // 4])
        # A line with only a few values says nothing: they may be the ones that cancelled.
        means = {
            axis: library.where(counts[axis] > 3, sums[axis] / counts[axis], median).astype(
                size.dtype
            )
            for axis in lines
        }
        return median, means, min(1.0, middle_half / median) if total > _SHORTEST_AXIS else 1.0

    def _narrowed(self, piece: Piece) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._source[piece].astype(self._dtype, copy=False).view(_storage(self._dtype))


def mismatch(
    got: Values, expected: Expected, tolerance: Tolerance, before: Values | None = None
) -> str | None:
    """What is wrong with `got`, or None. `before` is what an array held that is updated."""
    library, shape = library_of(got.data), expected.shape
    wrong = _Tally(got, expected)
    # A small update or a faint tail may lie within the tolerance, and must still be computed.
    idle = [] if not tolerance.is_default else [None] if before is None else [None, before]
    skipped = [_Skipped(got, expected, tolerance.eps, held) for held in idle]
    with np.errstate(all="ignore"):
        for piece in pieces(shape, library):
            ours, theirs = got[piece], expected[piece]
            differs = ours != theirs
            if is_inexact(got.dtype) and differs.any():
                differs &= ~(library.isnan(ours) & library.isnan(theirs))
            if not differs.any():
                continue
            if tolerance.rtol or tolerance.atol:
                for run in skipped:
                    run.look_at(piece, ours, differs)
                atol = tolerance.atol
                if atol is None:
                    # TF32's is wide enough to hide a lost term, so it is given only where needed.
                    share = _TF32_ATOL * expected.scale[2] if tolerance.is_tf32 else 1.0
                    atol = share * tolerance.rtol * expected.typical_size(piece) + _floor(got.dtype)
                error = abs(_as_float(ours) - _as_float(theirs))
                differs &= ~(error <= atol + tolerance.rtol * expected.size_in(theirs))
            wrong.add(piece, differs)
        if wrong.count:
            return wrong.describe(f"rtol {tolerance.rtol:g}")
        return next(filter(None, (run.describe() for run in skipped)), None)


def makes_update(got: Values, expected: Expected, before: Values) -> bool:
    """Whether it is far closer to what is expected than the array was to begin with."""
    library, step = library_of(got.data), 1 + math.prod(expected.shape) // _UPDATE_SAMPLE
    left = due = 0.0
    with np.errstate(all="ignore"):
        for piece in pieces(expected.shape, library):
            sample = (_as_float(a[piece].reshape(-1)[::step]) for a in (got, before, expected))
            after, start, wanted = sample
            left += float(library.nansum(abs(after - wanted), dtype=np.float64))
            due += float(library.nansum(abs(start - wanted), dtype=np.float64))
    return left < due / 8


class _Tally:
    """How many values are wrong, and the first of them."""

    def __init__(self, got: Values, expected: Expected) -> None:
        self.count, self._got, self._expected, self._first = 0, got, expected, 0

    def add(self, piece: Piece, is_wrong: Any) -> None:
        if is_wrong.any():
            if not self.count:
                self._first = start_of(piece, self._expected.shape) + int(is_wrong.argmax())
            self.count += int(is_wrong.sum())

    def describe(self, rule: str) -> str:
        shape = self._expected.shape
        first = [int(i) for i in np.unravel_index(self._first, shape)]
        place = tuple(slice(i, i + 1) for i in first)
        ours, theirs = (
            np.array(v[place].item(), v[place].dtype) for v in (self._got, self._expected)
        )
        return (
            f"{self.count:,} of {math.prod(shape):,} values are wrong; at {first} it is "
            f"{ours} and should be {theirs} ({rule})"
        )


class _Skipped:
    """Runs of values that are exactly zero, or as they were, where no rounding explains that."""

    def __init__(self, got: Values, expected: Expected, eps: float, before: Values | None) -> None:
        self._got, self._expected, self._eps, self._before = got, expected, eps, before
        self._is_suspect = False

    def look_at(self, piece: Piece, ours: Any, differs: Any) -> None:
        self._is_suspect = self._is_suspect or bool(((ours == self._idle(piece)) & differs).any())

    def describe(self) -> str | None:
        if not self._is_suspect:
            return None
        got, expected, library = self._got, self._expected, library_of(self._got.data)
        tally, all_due, has_run = _Tally(got, expected), 0, False
        recent = library.zeros(0, bool)  # of the last values that were due, whether each was missed
        for piece in pieces(expected.shape, library):
            idle = self._idle(piece)
            rounding = _ROUNDINGS * self._eps * library.maximum(abs(idle), expected.scale[0])
            is_due, is_idle = abs(expected[piece] - idle) > rounding, got[piece] == idle
            tally.add(piece, is_due & is_idle)
            missed = is_idle[is_due]
            all_due += len(missed)
            recent = library.concatenate([recent[-_SKIPPED_RUN:], missed])
            if not has_run and (starts := len(recent) - _SKIPPED_RUN + 1) > 0:
                shifted = (recent[shift : shift + starts] for shift in range(_SKIPPED_RUN))
                has_run = bool(functools.reduce(library.logical_and, shifted).any())
        return tally.describe(_SKIPPED) if has_run or 1 < tally.count == all_due else None

    def _idle(self, piece: Piece) -> Any:
        return np.float32(0) if self._before is None else self._before[piece]


def _across(piece: Piece, axis: int) -> Piece:
    return (*piece[:axis], slice(0, 1), *piece[axis + 1 :])


def _floor(dtype: np.dtype) -> float:
    return float(float_info(dtype).smallest_subnormal) if is_inexact(dtype) else 0.0


def _storage(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}") if is_foreign(dtype) and dtype.itemsize <= 2 else dtype


def _decoded(held: Any, dtype: np.dtype) -> Any:
    """Small floats become float32, which is exact."""
    if held.dtype != dtype:
        return library_of(held).asarray(_meanings(dtype)).take(held.astype(np.int32))
    return held.astype(np.float32) if dtype.kind == "f" and dtype.itemsize == 2 else held


@functools.cache
def _meanings(dtype: np.dtype) -> np.ndarray:
    """The value of every bit pattern, since CuPy cannot compute in all the small types."""
    patterns = np.arange(256**dtype.itemsize).astype(_storage(dtype))
    with np.errstate(all="ignore"):
        return patterns.view(dtype).astype(np.float32)


def _as_float(values: Any) -> Any:
    return values if values.dtype.kind in "fc" else values.astype(np.float64)
