"""How close an answer must be."""

from dataclasses import dataclass

import numpy as np

from ..arrays import float_info, is_inexact
from ..options import Options

_RTOL = {"float64": 1e-10, "float32": 1e-4, "float16": 4e-3, "bfloat16": 1.6e-2}
# TF32 has ten bits of fraction, and cutting off the rest moves a product by up to 2e-3.
_TF32_RTOL, _TF32_EPS = 3e-3, 2.0**-10


@dataclass(frozen=True)
class Tolerance:
    """An element passes if `|got - expected| <= atol + rtol * |expected|`."""

    rtol: float
    atol: float | None  # None is `rtol` times the typical size of the expected values nearby
    eps: float  # one rounding
    is_default: bool
    is_tf32: bool = False


def tolerance_for(options: Options, *dtypes: np.dtype, tf32: bool = False) -> Tolerance:
    """For an output's dtype, loosened if the reference's, or the arithmetic, is coarser."""
    rtol = max(map(_default_rtol, dtypes)) if is_inexact(dtypes[0]) else 0.0
    eps = max(map(_eps, dtypes))
    if tf32 := tf32 and dtypes[0] == np.float32 and rtol < _TF32_RTOL:
        rtol, eps = _TF32_RTOL, _TF32_EPS
    if options.exact or options.rtol is not None:
        rtol = options.rtol or 0.0
    is_default = options.rtol is None and options.atol is None
    return Tolerance(rtol, options.atol, eps, is_default, tf32 and is_default)


def _default_rtol(dtype: np.dtype) -> float:
    if not is_inexact(dtype):
        return 0.0
    return _RTOL.get(float_info(dtype).dtype.name, max(_eps(dtype), 1e-10))


def _eps(dtype: np.dtype) -> float:
    return float(float_info(dtype).eps) if is_inexact(dtype) else 0.0
