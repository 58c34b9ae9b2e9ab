"""How close an answer must be."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import float_info, is_inexact
from ..values import is_number

_RTOL = {"float64": 1e-10, "float32": 1e-4, "float16": 4e-3, "bfloat16": 1.6e-2}
# TF32 has ten bits of fraction, and cutting off the rest moves a product by up to 2e-3.
_TF32_RTOL, _TF32_EPS = 3e-3, 2.0**-10


@dataclass(frozen=True)
class Tolerance:
    """A contract, worked out for one output."""

    rtol: float
    atol: float | None
    eps: float  # one rounding
    is_default: bool
    is_tf32: bool = False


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
    isolate: bool = True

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

    def tolerance(self, *dtypes: np.dtype, tf32: bool = False) -> Tolerance:
        """For an output's dtype, loosened if the reference's, or the arithmetic, is coarser."""
        rtol = max(map(_default_rtol, dtypes)) if is_inexact(dtypes[0]) else 0.0
        eps = max(map(_eps, dtypes))
        if tf32 := tf32 and dtypes[0] == np.float32 and rtol < _TF32_RTOL:
            rtol, eps = _TF32_RTOL, _TF32_EPS
        if self.exact or self.rtol is not None:
            rtol = self.rtol or 0.0
        is_default = self.rtol is None and self.atol is None
        return Tolerance(rtol, self.atol, eps, is_default, tf32 and is_default)

    def as_data(self) -> dict[str, Any]:
        """Stored keys are made of this, so later options count only where they are set."""
        later = ("flush_l2", "isolate")
        return {k: v for k, v in dataclasses.asdict(self).items() if not (k in later and v)}


def _default_rtol(dtype: np.dtype) -> float:
    if not is_inexact(dtype):
        return 0.0
    return _RTOL.get(float_info(dtype).dtype.name, max(_eps(dtype), 1e-10))


def _eps(dtype: np.dtype) -> float:
    return float(float_info(dtype).eps) if is_inexact(dtype) else 0.0
