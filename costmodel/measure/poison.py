"""Values that give away a kernel that reads or skips what it should not."""

import math
from typing import Any

import numpy as np

from ..arrays import float_info, is_inexact, library_of
from .pieces import piece_size, pieces, shape_of, start_of

_PATTERN_ITEMS = 4099  # a prime, so that the pattern does not line up with rows or tiles


def poison(words: Any, dtype: np.dtype, attempt: int) -> None:
    """Fill an output with values that differ, one by one, from the attempts before and after."""
    library, shape, width = library_of(words), words.shape[:-1], words.shape[-1]
    pattern = library.asarray(_pattern(dtype, attempt).view(words.dtype))
    repeats = min(math.prod(shape), piece_size(library)) // _PATTERN_ITEMS + 2
    supply = library.tile(pattern, repeats).reshape(-1, width)
    for piece in pieces(shape, library):
        phase, part = start_of(piece, shape) % _PATTERN_ITEMS, shape_of(piece)
        words[piece] = supply[phase : phase + math.prod(part)].reshape(*part, width)


def trap_bytes(dtype: np.dtype, size: int, rng: np.random.Generator) -> np.ndarray:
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


def _pattern(dtype: np.dtype, attempt: int) -> np.ndarray:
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
