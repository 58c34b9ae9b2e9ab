"""What makes two calls the same problem."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import is_array, layout_of
from ..values import normalise, to_json

Key = str | Sequence[str] | Callable[..., Any]
_ALIGNMENT = 16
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
        places.append(found.address)
    elif isinstance(value, list | tuple):
        parts.append(len(value))
        for item in value:
            describe_into(item, parts, places)
    elif isinstance(value, Mapping):
        describe_into([(str(name), value[name]) for name in sorted(value, key=str)], parts, places)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        describe_into([getattr(value, f.name) for f in dataclasses.fields(value)], parts, places)
    else:
        parts.append(to_json(normalise(value)))


def reaches_of(arguments: Any) -> list[tuple[int, int]]:
    """For each array, in the order of `places`, its first and last bytes beside its address."""
    if isinstance(arguments, Mapping):
        arguments = [arguments[name] for name in sorted(arguments, key=str)]
    elif dataclasses.is_dataclass(arguments) and not isinstance(arguments, type):
        arguments = [getattr(arguments, field.name) for field in dataclasses.fields(arguments)]
    if isinstance(arguments, list | tuple):
        return [reach for item in arguments for reach in reaches_of(item)]
    if not is_array(arguments):
        return []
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


def describe_call(arguments: Mapping[str, Any]) -> list[str]:
    """The same in every process, and on every GPU of a host."""
    parts: list[Any] = []
    places: list[int] = []
    describe_into(arguments, parts, places)
    return [
        "cuda" if str(part).startswith("cuda:") else str(part)
        for part in (*parts, overlaps(places, reaches_of(arguments)))
    ]
