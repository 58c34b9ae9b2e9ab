"""How much one block of a kernel moves and computes, without compiling it."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..ir import Block, Function, Op, Value, bytes_of

_UNKNOWN_TRIPS = 8
_SLOW = (
    "exp",
    "exp2",
    "log",
    "log2",
    "sin",
    "cos",
    "tan",
    "tanh",
    "pow",
    "truediv",
    "rsqrt",
    "sqrt",
)
_SCALAR: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "floordiv", "and_", "or_", "xor")
    },
    **{
        name: getattr(operator, name)
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "lshift", "rshift")
    },
    "min": min,
    "max": max,
    "cast": lambda x: x,
    "c_mod": operator.mod,
    "cdiv": lambda x, y: -(-x // y),
    "where": lambda is_first, first, second: first if is_first else second,
}


@dataclass
class Census:
    """Of the middle block. These mean the same for every kernel."""

    blocks: int
    loaded_bytes: float = 0
    stored_bytes: float = 0
    mma_flops: float = 0
    other_flops: float = 0
    rows_moved: float = 0  # runs of adjacent elements, each of which starts a new memory access
    operations: float = 0  # on tiles, with every turn of a loop counted
    footprint_bytes: int = 0  # the tiles that the largest loop body loads or computes on


def take_census(function: Function, words: Iterable[Sequence[Any]], grid: Sequence[int]) -> Census:
    """`words` has the values of each argument, with None for what is not known."""
    known: dict[Value, Any] = {}
    for argument, values in zip(function.arguments, words, strict=True):
        known |= dict(zip(argument.values, values, strict=True))
    extents = (*grid, 1, 1)[:3]
    census = Census(extents[0] * extents[1] * extents[2])
    _count(function.body, 1, known, extents, census)
    return census


def _count(
    block: Block, times: float, known: dict[Value, Any], grid: Sequence[int], census: Census
) -> None:
    footprint = 0
    for op in block.ops:
        operands = [known.get(operand) for operand in op.operands]
        if op.kind == "loop":
            _count(op.blocks[0], times * _trips(op, operands), known, grid, census)
        elif op.kind == "if":
            shares = (0.5, 0.5) if operands[0] is None else (bool(operands[0]), not operands[0])
            for inner, share in zip(op.blocks, shares, strict=True):
                _count(inner, times * share, known, grid, census)
        elif op.results and op.result.size == 1 and op.kind not in ("load", "reduce", "mma"):
            known[op.result] = _evaluated(op, operands, grid)
        else:
            footprint += _tally(op, times, census)
    census.footprint_bytes = max(census.footprint_bytes, footprint)


def _tally(op: Op, times: float, census: Census) -> int:
    """Returns the bytes that the operation keeps close to the core."""
    if op.kind in ("load", "gather", "map", "mma"):
        tile = op.result
    elif op.kind in ("store", "scatter", "atomic", "reduce", "scan"):
        tile = op.operands[-1]
    else:
        return 0
    size = tile.size * bytes_of(tile.dtype)
    census.operations += times
    if op.kind == "mma":
        census.mma_flops += times * 2 * tile.size * op.operands[0].shape[-1]
        return size
    if op.kind in ("map", "reduce", "scan"):
        census.other_flops += times * tile.size * (8 if op["fn"] in _SLOW else 1)
        census.operations += times * op.result.size * (op.kind == "reduce")
        return 0
    census.rows_moved += times * tile.size / (tile.shape or (1,))[-1]
    if op.kind in ("load", "gather"):
        census.loaded_bytes += times * size
        return size
    census.stored_bytes += times * size
    return 0


def _trips(op: Op, operands: list[Any]) -> float:
    if not op["is_counted"] or None in operands[-3:] or operands[-1] <= 0:
        return _UNKNOWN_TRIPS
    return len(range(*map(int, operands[-3:])))


def _evaluated(op: Op, operands: list[Any], grid: Sequence[int]) -> Any:
    if op.kind in ("block_id", "block_count"):
        return grid[op["axis"]] // (2 if op.kind == "block_id" else 1)
    if op.kind == "const":
        return op["value"]
    if None in operands or op["fn"] not in _SCALAR:
        return None
    try:
        return _SCALAR[op["fn"]](*operands)
    except (ArithmeticError, TypeError, ValueError):
        return None
