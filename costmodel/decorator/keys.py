"""What makes two calls the same problem."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import is_array, layout_of, leaves_in, members_of
from ..values import normalise, to_json

Key = str | Sequence[str] | Callable[..., Any]
_ALIGNMENT = 16
_READ_ONLY = object()
_NUMBERS = (int, float, complex, np.number)


def describe_into(value: Any, parts: list[Any], places: list[int]) -> None:
    """Arrays count by layout, numbers by type, and all else by value. `places` gets addresses."""
    kind = type(value)
    if kind is not bool and isinstance(value, _NUMBERS):
        parts.append(kind.__name__)
    elif value is None or kind in (bool, str):
        parts.append(value)
    elif is_array(value):
        found = layout_of(value)
        parts += found.dtype, found.shape, found.strides, found.address % _ALIGNMENT, found.device
        parts += [_READ_ONLY] * (isinstance(value, np.ndarray) and not value.flags.writeable)
        places.append(found.address)
    elif (members := _members(value)) is not None:
        parts.append(len(members))
        for member in members:
            describe_into(member, parts, places)
    else:
        parts.append(to_json(normalise(value)))


def numbers_in(value: Any) -> list[Any]:
    return [leaf for leaf in leaves_in(value) if isinstance(leaf, _NUMBERS)]


def reaches_of(arguments: Any) -> list[tuple[int, int]]:
    """For each array, in the order of `places`, its first and last bytes beside its address."""
    if not is_array(arguments):
        return [reach for member in _members(arguments) or () for reach in reaches_of(member)]
    found = layout_of(arguments)
    return [(found.span[0] - found.address, found.span[1] - found.address)]


def overlaps(places: list[int], reaches: list[tuple[int, int]]) -> tuple[int, ...]:
    """Which arrays share memory, and how far apart they start. A config may be wrong if they do."""
    found: tuple[int, ...] = ()
    for one in range(1, len(places)):
        low, high = reaches[one]
        for other in range(one):
            gap = places[other] - places[one]
            if gap + reaches[other][0] < high and low < gap + reaches[other][1]:
                found += one, other, gap
    return found


def alignments(places: list[int]) -> tuple[int, ...]:
    """Up to a cache line, for a winner that needs more than the 16 bytes that every key has."""
    return tuple(math.gcd(place, 64) for place in places)


def describe_call(arguments: Mapping[str, Any]) -> tuple[list[str], tuple[int, ...]]:
    """The same in every process, and on every GPU of a host. Also the arrays' alignments."""
    parts: list[Any] = []
    places: list[int] = []
    describe_into(arguments, parts, places)
    return [
        "cuda" if str(part).startswith("cuda:") else str(part)
        for part in (*parts, overlaps(places, reaches_of(arguments)))
        if part is not _READ_ONLY
    ], alignments(places)


def _members(value: Any) -> Sequence[Any] | None:
    if isinstance(value, Mapping):
        return [(str(name), value[name]) for name in sorted(value, key=str)]
    return members_of(value)
