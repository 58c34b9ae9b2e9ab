"""Packs a launch's arguments into the 64-bit words that the generated C code reads."""

import struct
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...core.values import is_record, record_fields
from ...interop.arrays import DATA_OFFSET, Layout, is_array, layout_of, outline_of, word_at


def scan(values: Sequence[Any], notes: Sequence[Any], layout: list[Any], words: list[Any]) -> None:
    """Split arguments into `layout` and `words`. This runs on every launch.

    `layout` gets all that the code or the `Packer` depends on, and serves as their cache key.
    `words` gets the addresses and scalars. `notes` are cuTile's annotations of the parameters.
    """
    for value, note in zip(values, notes, strict=True):
        kind = type(value)
        if kind is np.ndarray:
            layout += value.dtype, value.shape, value.strides, value.flags.num
            words.append(word_at(id(value) + DATA_OFFSET).value)
        elif isinstance(value, int | float) and not getattr(note, "constant", False):
            layout.append(kind)
            words.append(value)
        elif kind is int:
            layout.append(value)
        elif kind is getattr(sys.modules.get("torch"), "Tensor", None):
            layout += value.dtype, value.shape, value.stride(), value.is_cpu, value.is_neg()
            words.append(value.data_ptr())
        elif is_array(value):
            found = layout_of(value)
            layout += found.dtype, found.shape, found.strides, found.device, _is_writable(value)
            words.append(found.address)
        elif isinstance(value, list):
            addresses: list[int] = []
            layout += list, len(value)
            scan(value, [None] * len(value), layout, addresses)
            words.append(addresses)
        elif (parts := _parts(value, note)) is not None:
            layout += kind, len(parts[0])
            scan(*parts, layout, words)
        else:
            layout += kind, value.hex() if isinstance(value, float) else value


class Packer:
    """Packs arguments that have the same layout as those it was made with."""

    def __init__(self, args: Sequence[Any], notes: Sequence[Any], written: Sequence[int]) -> None:
        codes, fixed = [], []
        self._limits: list[tuple[int, int, int]] = []  # word, argument, bound
        self._tables: dict[int, list[list[int]]] = {}
        for word, (position, value, note) in enumerate(_leaves(args, notes)):
            codes.append("d" if isinstance(value, float) else "q")
            if isinstance(value, int | float):
                is_wide = getattr(note, "scalar", None) and note.scalar.dtype.bitwidth == 64
                if isinstance(value, int):
                    self._limits.append((word, position, 2**63 if is_wide else 2**31))
                continue
            arrays = value if isinstance(value, list) else [value]
            if word in written and not all(map(_is_writable, arrays)):
                raise ValueError(f"the kernel writes to argument {position}, which is read-only")
            about = (note.list and note.list.element) if isinstance(value, list) else note.array
            is_wide = about and about.index_dtype.bitwidth == 64
            described = [_describe(layout_of(array), position, is_wide) for array in arrays]
            if isinstance(value, list):
                self._tables[word] = described
            fixed += [len(value)] if isinstance(value, list) else described[0]
        self._pack = struct.Struct(f"5q{''.join(codes)}").pack
        self._fixed = struct.pack(f"{len(fixed)}q", *fixed)

    def pack(self, head: Sequence[int], words: list[Any], alive: list[Any]) -> bytes:
        """The bytes to pass to the kernel. Buffers that they point to are appended to `alive`."""
        for word, position, bound in self._limits:
            if not -bound <= words[word] < bound:
                raise OverflowError(
                    f"argument {position} is {words[word]}, which does not fit in "
                    f"int{bound.bit_length()}; ct.ScalarInt64 declares a 64-bit scalar"
                )
        for word, described in self._tables.items():
            rows = zip(words[word], described, strict=True)
            alive.append(np.array([[address, *rest] for address, rest in rows], np.int64))
            words[word] = alive[-1].ctypes.data
        return self._pack(*head, *words) + self._fixed


def known_words(args: Sequence[Any], notes: Sequence[Any]) -> Iterator[Any]:
    """The kernel's flattened parameters, with each array in place of its address."""
    for _, value, _ in _leaves(args, notes):
        if is_array(value):
            layout = outline_of(value)
            yield from (value, *layout.shape)
            yield from (stride // layout.dtype.itemsize for stride in layout.strides)
        else:
            yield from [None, len(value)] if isinstance(value, list) else [value]


def passed_values(args: Sequence[Any], notes: Sequence[Any]) -> list[Any]:
    """A value for each of the arguments that the kernel's IR has."""
    return [value for _, value, _ in _leaves(args, notes)]


def _parts(value: Any, note: Any) -> tuple[Sequence[Any], Sequence[Any]] | None:
    """The items of a tuple or dataclass, with their annotations."""
    if isinstance(value, tuple):
        return value, getattr(note, "items", None) or [getattr(note, "each", note)] * len(value)
    if is_record(value):
        fields = list(record_fields(value).values())
        return fields, [note] * len(fields)
    return None


def _leaves(args: Sequence[Any], notes: Sequence[Any]) -> Iterator[tuple[int, Any, Any]]:
    """The non-constant values in `args`, each as (argument number, value, annotation)."""
    for position, (value, note) in enumerate(zip(args, notes, strict=True), 1):
        if (parts := _parts(value, note)) is not None:
            yield from ((position, *rest) for _, *rest in _leaves(*parts))  # type: ignore[misc]
        elif not note.constant and (isinstance(value, int | float | list) or is_array(value)):
            yield position, value, note


def _is_writable(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.flags.writeable


def _describe(layout: Layout, position: int, is_wide: bool) -> list[int]:
    item = layout.dtype.itemsize
    if layout.device != "cpu":
        message = f"argument {position} is on {layout.device}, and the kernel runs on the CPU"
        raise TypeError(message)
    if not layout.dtype.isnative or any(n % item for n in (layout.address, *layout.strides)):
        raise TypeError(f"argument {position} is not aligned, or not in this machine's byte order")
    numbers = [*layout.shape, *(stride // item for stride in layout.strides)]
    if not is_wide and max(map(abs, numbers), default=0) >= 2**31:
        raise OverflowError(
            f"argument {position} has an extent or stride beyond int32; "
            "annotate it with ct.IndexedWithInt64"
        )
    return numbers
