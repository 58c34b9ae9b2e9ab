"""Names for the extents of arrays, and which entries of a shape say how large it is."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..values import is_number
from . import names


def shape_of_arrays(
    arrays: Sequence[tuple[int, ...]], scalars: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    match arrays:
        case [(m, k), (inner, n), out] if k == inner and out == (m, n):
            return {"m": m, "n": n, "k": k}
    extents = {f"array{i}.{axis}": n for i, one in enumerate(arrays) for axis, n in enumerate(one)}
    return extents | dict(scalars or {})


def is_layout(name: str) -> bool:
    return names.mentions(name, "stride", "pitch", "align", "offset", "contig", "layout", "trans")


def sizes_of(shape: Mapping[str, Any]) -> dict[str, Any]:
    """One size recurs in several dtypes and layouts."""
    return {
        name: shape[name]
        for name in sorted(shape)
        if not is_layout(name)
        and not names.mentions(name, "dtype", "type", "bits", "precision", "major", "order")
        and (is_number(shape[name]) or isinstance(shape[name], list))
    }
