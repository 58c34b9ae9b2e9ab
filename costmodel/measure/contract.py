"""How close an answer must be."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import float_info, is_inexact
from ..values import is_number

_RTOL = {"float64": 1e-10, "float32": 1e-4, "float16": 4e-3, "bfloat16": 1.6e-2}
_SHORTEST_AXIS = 16
_ROUNDINGS, _SKIPPED_RUN = 8, 8
_SKIPPED = "they are exactly zero or unchanged, as if skipped; set rtol if that is right"


@dataclass(frozen=True)
class Contract:
    """An element passes if `|got - expected| <= atol + rtol * |expected|`.

    None means the default: `rtol` follows the dtype, and `atol` is `rtol` times the typical
    size of the expected values nearby. Integers are exact unless a tolerance is given.
    """

    rtol: float | None = None
    atol: float | None = None
    exact: bool = False
    fast_math: bool = False
    flush_l2: bool = True

    def __post_init__(self) -> None:
        for name in ("rtol", "atol"):
            value = getattr(self, name)
            if value is None:
                continue
            if not is_number(value) or not 0 <= value < math.inf:
                raise ValueError(f"{name} must be a number, zero or more, not {value!r}")
            if self.exact:
                raise ValueError(f"exact=True leaves no room for {name}; give one or the other")
            object.__setattr__(self, name, float(value))

    def rtol_for(self, *dtypes: np.dtype) -> float:
        """The tolerance for an output's dtype, loosened if the reference's is coarser."""
        if self.exact or self.rtol is not None:
            return self.rtol or 0.0
        return max(map(_default_rtol, dtypes)) if is_inexact(dtypes[0]) else 0.0

    def as_data(self) -> dict[str, Any]:
        return {k: v for k, v in dataclasses.asdict(self).items() if (k, v) != ("flush_l2", True)}

    def mismatch(
        self, got: np.ndarray, expected: np.ndarray, before: np.ndarray | None = None
    ) -> str | None:
        """What is wrong with `got`, or None. `before` is what an array held that is updated."""
        if got.shape != expected.shape:
            return f"its shape is {got.shape} and not {expected.shape}"
        rtol = self.rtol_for(got.dtype, expected.dtype)
        rule = f"rtol {rtol:g}"
        eps = max(map(_eps, (got.dtype, expected.dtype)))
        with np.errstate(all="ignore"):
            if is_inexact(got.dtype):
                # The output cannot be closer than its own type allows.
                is_narrowing = expected.dtype.kind != "c" or got.dtype.kind == "c"
                expected = _widen(expected.astype(got.dtype) if is_narrowing else expected)
                floor = float(float_info(got.dtype).smallest_subnormal)
                got = _widen(got)
                wrong = (got != expected) & ~(np.isnan(got) & np.isnan(expected))
            else:
                wrong, floor = np.asarray(got != expected), 0.0
            if wrong.any() and (rtol or self.atol):
                size = np.nan_to_num(np.abs(_widen(expected)), posinf=0)
                atol = rtol * _typical_size(size) + floor if self.atol is None else self.atol
                wrong = wrong & ~(np.abs(_widen(got) - _widen(expected)) <= atol + rtol * size)
                if self.rtol is None and self.atol is None and not wrong.any():
                    wrong, rule = _skipped(got, expected, size, eps, before), _SKIPPED
        if not wrong.any():
            return None
        first = tuple(map(int, np.unravel_index(np.argmax(wrong), got.shape)))
        return (
            f"{np.count_nonzero(wrong):,} of {got.size:,} values are wrong; at {list(first)} it is "
            f"{got[first]} and should be {expected[first]} ({rule})"
        )


def _default_rtol(dtype: np.dtype) -> float:
    if not is_inexact(dtype):
        return 0.0
    return _RTOL.get(float_info(dtype).dtype.name, max(_eps(dtype), 1e-10))


def _eps(dtype: np.dtype) -> float:
    return float(float_info(dtype).eps) if is_inexact(dtype) else 0.0


def _skipped(
    got: np.ndarray, expected: np.ndarray, size: np.ndarray, eps: float, before: np.ndarray | None
) -> np.ndarray:
    """Runs of values that are exactly zero, or as they were, where no rounding explains that.

    A small update or a faint tail may lie within the tolerance, and must still be computed.
    """
    skipped = np.zeros(got.shape, bool)
    zero = np.zeros((), np.float32)
    for idle in [zero] if before is None else [zero, _widen(before)]:
        is_idle = got == idle
        if not (is_idle & (got != expected)).any():
            continue
        rounding = _ROUNDINGS * eps * np.maximum(np.abs(idle), _median_size(size))
        due = np.flatnonzero(np.abs(expected - idle) > rounding)
        run, missed = min(len(due), _SKIPPED_RUN), np.cumsum(np.r_[0, is_idle.ravel()[due]])
        if run > 1 and (missed[run:] - missed[:-run] == run).any():
            skipped.flat[due] |= is_idle.ravel()[due]
    return skipped


def _widen(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "fc" and values.dtype.itemsize >= 4:
        return values
    return values.astype(np.float32 if is_inexact(values.dtype) else np.float64)


def _median_size(size: np.ndarray) -> float:
    nonzero = size[size > 0]
    return float(np.median(nonzero[:: max(1, nonzero.size // 100_003)])) if nonzero.size else 0.0


def _typical_size(size: np.ndarray) -> np.ndarray | float:
    """The scale of the rounding error in sums that cancel.

    It is the smallest of the means along each long axis, so that neither one huge value nor
    a few huge rows excuse errors elsewhere. With fewer than two long axes it is the median.
    """
    overall = _median_size(size)
    axes = [axis for axis, extent in enumerate(size.shape) if extent >= _SHORTEST_AXIS]
    if len(axes) < 2 or not overall:
        return overall
    typical = np.asarray(np.inf, size.dtype)
    for axis in axes:
        count = np.count_nonzero(size, axis=axis, keepdims=True)
        mean = size.sum(axis, np.float64, keepdims=True) / count
        # A line with only a few values says nothing: they may be the ones that cancelled.
        typical = np.minimum(typical, np.where(count > 3, mean, overall).astype(size.dtype))
    return typical
