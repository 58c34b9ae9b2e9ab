"""Evaluates a kernel's integer and address arithmetic on a sample, for many configs at once.

The sample is a few elements of a few blocks. An array of values has the tile's axes, then an axis
for the blocks and one for the configs. Along a tile's axis it holds the first, second and last
element, or a single element if all are equal.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..compiler.ir import Op, Value

LIKELY_LENGTH = 1024  # roughly the value that is assumed for an integer loaded from memory
_MOST_AXES = 4
_TILE_BLOCKS = 26  # of the sample. Only scalars decide a block's work, so only they need them all.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "offset": np.add, "sub": np.subtract, "mul": np.multiply},
    **{"and_": np.bitwise_and, "or_": np.bitwise_or, "xor": np.bitwise_xor, "neg": np.negative},
    **{"lshift": np.left_shift, "rshift": np.right_shift, "min": np.minimum, "max": np.maximum},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "where": np.where, "cast": np.asarray},
    **{"floordiv": np.floor_divide, "c_mod": np.fmod, "mod": np.mod},
    "cdiv": lambda x, y: -(-x // y),
}


class Limit(NamedTuple):
    """Where a mask or an array's end cuts off one axis of a tile."""

    axis: int  # counted from the last, which is -1
    length: np.ndarray  # from the first block's first element to there
    covered: np.ndarray  # by one tile
    moves: bool  # whether it changes between the iterations of a loop

    @property
    def fill(self) -> np.ndarray:
        length = np.maximum(self.length, 1)
        return length / (-(-length // self.covered) * self.covered)


class Probe(NamedTuple):
    """The sampled values of a tile of integers, booleans or addresses.

    An address counts elements from the start of its array.
    """

    at: np.ndarray
    is_guess: bool = False  # it depends on data
    moves: bool = False  # it changes between the iterations of a loop
    limits: tuple[Limit, ...] = ()
    gaps: tuple[np.ndarray, ...] = ()  # how far each of its comparisons is from turning false
    equality: str = ""  # "eq" or "ne", if it is one; then even a guess is likely to be right
    window: Sequence["Probe"] = ()  # its base, extents, strides and starts
    memory: np.ndarray | None = None  # the integers at these addresses, if they are known
    period: Any = None  # the iterations after which it starts again, as a remainder does
    repeats: Any = 1  # neighbours with one value, after a division such as that for packed weights


def scalar(value: Any) -> np.ndarray:
    return np.asarray(value, np.int64).reshape(1, -1)


def result_of(op: Op, given: Sequence[Probe | None]) -> Probe | None:
    """Evaluate an operation that touches no memory. None if its values cannot be known."""
    result, operands = op.result, _for_tile(op.result.shape, filter(None, given))
    rank = len(result.shape)
    if ("float" in result.dtype and result.dtype[0] != "*") or rank > _MOST_AXES:
        return None
    if op.kind == "const":
        return None if op["value"] is None else Probe(_with_rank(scalar(op["value"]), rank))
    if len(operands) < len(given):
        # A mask that depends on data still has the limits of its other parts.
        return operands[0]._replace(is_guess=True) if operands and op["fn"] == "and_" else None
    match op.kind:
        case "iota":
            return Probe(_elements(result.shape[0]) + (operands[0].at if operands else 0))
        case "broadcast":
            return operands[0]._replace(at=_with_rank(operands[0].at, rank))
        case "reshape" | "squeeze":
            return _reshaped(operands[0], op.operands[0].shape, result.shape)
        case "permute":
            return _permuted(operands[0], list(op["axes"]))
        case "window":
            return window(operands, result.shape)
        case "advance" if operands[0].window:
            parts = operands[0].window
            pairs = zip(parts[-rank:], operands[1:], strict=True)
            starts = [_mapped("add", pair) for pair in pairs]
            return window([*parts[:-rank], *starts], result.shape)
        case "map" if op["fn"] in _FUNCTIONS:
            return _mapped(op["fn"], operands)
    return None


def window(parts: Sequence[Probe], shape: Sequence[Any]) -> Probe:
    """The addresses of a tile within an array."""
    parts, rank = _for_tile(shape, parts), (len(parts) - 1) // 3
    base, limits = parts[0], []
    shape, at = (*[1] * (rank - len(shape)), *shape), base.at
    for axis in range(rank):
        extent, stride, start = parts[1 + axis :: rank]
        places = start.at + _elements(shape[axis])
        at = at + np.expand_dims(places * stride.at, tuple(range(1, rank - axis)))
        if not extent.is_guess:
            length = extent.at[0] - (0 if start.is_guess else start.at[0])
            limits.append(Limit(axis - rank, length, np.asarray(shape[axis]), start.moves))
    return _derived(at, parts, limits=tuple(limits), window=parts, memory=base.memory)


def loaded(pointers: Probe | None, result: Value) -> Probe | None:
    """The integers that a load gives. Guesses are equal for equal addresses, or else far apart.

    Of known memory only single values are taken. A compiler cannot see that a list of indices
    happens to be consecutive, so it must not look so here.
    """
    if "int" not in result.dtype or not pointers or pointers.at.ndim != len(result.shape) + 2:
        return None
    if pointers.memory is not None and not pointers.is_guess and np.all(result.size == 1):
        return Probe(pointers.memory.take(pointers.at, mode="clip"), False, pointers.moves)
    return Probe(LIKELY_LENGTH + 16 * (pointers.at % 13), True, pointers.moves)


def _for_tile(shape: Sequence[Any], probes: Iterable[Probe]) -> list[Probe]:
    if not any(np.any(extent != 1) for extent in shape):
        return list(probes)
    return [probe if probe.at.shape[-2] <= _TILE_BLOCKS else _thinned(probe) for probe in probes]


def _thinned(probe: Probe) -> Probe:
    return probe._replace(at=probe.at[..., :_TILE_BLOCKS, :])


def _mapped(fn: str, operands: Sequence[Probe]) -> Probe:
    first, values = operands[0], [probe.at for probe in operands]
    if fn == "sub" and all(probe.is_guess for probe in operands):
        return first  # the difference of two loaded offsets is a length, so keep the guess
    limits: tuple[Limit, ...] = ()
    gaps = sum((probe.gaps for probe in operands), ()) if fn in ("and_", "cast") else ()
    if fn in ("and_", "cast", "offset"):
        limits = sum((probe.limits for probe in operands), ())
    elif fn in ("lt", "le", "gt", "ge"):
        low, high = operands if fn[0] == "l" else operands[::-1]
        gaps = (high.at - low.at + (fn[1] == "e"),)
        limits = _limits(low, high, gaps[0])
    elif fn == "ne":
        gaps = (np.abs(values[0] - values[1]),)
    at = np.asarray(_FUNCTIONS[fn](*values), np.int64)
    memory = first.memory if fn in ("offset", "cast") else None
    found = _derived(at, operands, limits=limits, gaps=gaps, equality=fn * (fn in ("eq", "ne")))
    if fn == "floordiv" and first.at.ndim > 2 and not found.is_guess:
        found = found._replace(repeats=np.maximum(values[1].reshape(-1, values[1].shape[-1])[0], 1))
    return found._replace(memory=memory, period=_period(fn, operands) if found.moves else None)


def _period(fn: str, operands: Sequence[Probe]) -> Any:
    """A count starts again by a remainder, or is set back when it reaches its end."""
    if fn in ("mod", "c_mod") and not operands[1].moves:
        return np.maximum(operands[1].at[0], 1) if operands[1].at.ndim == 2 else None
    known = next((probe.period for probe in operands if probe.period is not None), None)
    if known is None and fn in ("eq", "ne") and operands[0].at.ndim == 2:
        gap = np.abs(operands[0].at - operands[1].at)[0]  # this block is in its first iteration
        return gap + 1 if gap.any() else None
    return known if fn in ("eq", "ne", "where", "cast", "add", "sub") else None


def _derived(at: np.ndarray, sources: Sequence[Probe], **fields: Any) -> Probe:
    """A probe that depends on data, or changes in a loop, if any of its sources does."""
    fields["repeats"] = next((p.repeats for p in sources if type(p.repeats) is not int), 1)
    return Probe(at, any(p.is_guess for p in sources), any(p.moves for p in sources), **fields)


def _limits(low: Probe, high: Probe, gap: np.ndarray) -> tuple[Limit, ...]:
    axes = [axis for axis, size in enumerate(gap.shape[:-2]) if size > 1]
    if len(axes) != 1 or low.is_guess or high.is_guess or max(low.at.shape[:-2], default=1) == 1:
        return ()
    first, _, last = gap.reshape(3, *gap.shape[-2:])[:, 0]
    covered = np.maximum(first - last + 1, 1)
    return (Limit(axes[0] - (gap.ndim - 2), first, covered, low.moves or high.moves),)


def _reshaped(probe: Probe, before: Sequence[Any], after: Sequence[Any]) -> Probe | None:
    """Follow a reshape that only adds or drops axes of length 1. Any other gives None."""
    old, new = ([a for a, n in enumerate(shape) if np.any(n != 1)] for shape in (before, after))
    pairs = list(zip(old, new, strict=False))
    if len(old) != len(new) or any(np.any(before[a] != after[b]) for a, b in pairs):
        return None
    at = _with_rank(probe.at, len(before))
    at = at[tuple(slice(None) if axis in old else 0 for axis in range(len(before)))]
    at = np.expand_dims(at, tuple(axis for axis in range(len(after)) if axis not in new))
    places = {a - len(before): b - len(after) for a, b in pairs}
    limits = [one._replace(axis=places[one.axis]) for one in probe.limits if one.axis in places]
    return probe._replace(at=at, limits=tuple(limits), window=())


def _permuted(probe: Probe, axes: list[int]) -> Probe:
    rank = len(axes)
    limits = [one._replace(axis=axes.index(one.axis + rank) - rank) for one in probe.limits]
    at = _with_rank(probe.at, rank).transpose(*axes, rank, rank + 1)
    return probe._replace(at=at, limits=tuple(limits), window=())


def _elements(extent: Any) -> np.ndarray:
    last = scalar(extent) - 1
    return np.stack([0 * last, np.minimum(last, 1), last])


def _with_rank(at: np.ndarray, rank: int) -> np.ndarray:
    return at.reshape((1,) * (rank + 2 - at.ndim) + at.shape)


def least(values: Sequence[Any], default: Any) -> Any:
    return functools.reduce(np.minimum, values, default)
