"""Assertions and printing."""

import math
import re

from ..ir import FLOATS, Op, Value
from .tiles import Tiles
from .writer import quoted

_PIECE = re.compile(r"%%|(%[0 #+-]*\d*(?:\.\d+)?)(?:hh|h|ll|l)?([diuoxXeEfFgGaA])|%|[^%]+")


def assertion(tiles: Tiles, op: Op) -> None:
    [condition] = op.operands
    with tiles.code.loops(condition.shape, simd=False) as index:
        cause = f"assertion failed: {op['message']}" if op["message"] else "assertion failed"
        tiles.fail_if(f"!{tiles.element(condition, index)}", cause, op)


def printing(tiles: Tiles, op: Op) -> None:
    values, code = iter(op.operands), tiles.code
    code.line("flockfile(stdout);")
    for piece in _PIECE.finditer(op["format"]):
        if piece[1]:
            _print_tile(tiles, next(values), piece[1], piece[2])
        else:
            code.line(f"fputs({quoted(piece[0].replace('%%', '%'))}, stdout);")
    code.line("fflush(stdout), funlockfile(stdout);")


def _print_tile(tiles: Tiles, tile: Value, options: str, conversion: str) -> None:
    is_float = conversion in "eEfFgGaA"
    ctype = "double" if is_float or tile.dtype in FLOATS else "long long"
    if conversion in "uoxX" and tile.dtype.startswith("int"):
        ctype = f"long long)(u{tile.dtype}_t"
    pattern = quoted(options + ("" if is_float else "ll") + conversion)
    with tiles.code.loops(tile.shape, simd=False) as index:
        flat = " + ".join(f"{i} * {math.prod(tile.shape[a + 1 :])}" for a, i in enumerate(index))
        sizes = [math.prod(tile.shape[axis:]) for axis in range(len(index))]
        if sizes:
            tiles.code.line(f'if ({flat}) fputs(", ", stdout);')
        for size in sizes:
            tiles.code.line(f"if (({flat}) % {size} == 0) putchar('[');")
        cast = f"({'double' if is_float else 'long long'})({ctype})"
        tiles.code.line(f"printf({pattern}, {cast}{tiles.element(tile, index)});")
        for size in sizes:
            tiles.code.line(f"if (({flat} + 1) % {size} == 0) putchar(']');")
