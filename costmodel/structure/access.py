"""The memory access pattern of one load or store: contiguity, alignment and reuse across blocks."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler.ir import Value, bytes_of
from .probes import Limit, Probe, least

FIRST_BLOCKS = (0, 1, 2, 4, 8, 16, 32, 64, 128)  # those that are sampled in launch order
WIDEST = 16  # elements; compilers know of no larger divisor


class Access(NamedTuple):
    """One load or store. Each field has a value per config, or NaN if the addresses are unknown."""

    size: Any  # in bytes
    run_bytes: Any = np.nan  # of adjacent elements
    alignment: Any = np.nan  # in elements: the largest divisor of each run's start and length
    sharers: Any = np.nan  # of the first blocks, how many use the same tile
    block_fill: Any = 1.0  # the share of the tiles that is not padding, across blocks
    step_fill: Any = 1.0  # and along a loop
    moves: bool = True  # from one step of a loop to the next
    repeats: Any = 1  # elements of the tile that have the same address
    is_gathered: bool = False  # whether its addresses depend on data
    is_shared: Any = False  # whether the next block has the same tile


def access_of(tile: Value, pointers: Probe | None, mask: Probe | None, blocks: Any) -> Access:
    item = bytes_of(tile.dtype.lstrip("*"))
    limits = [limit for probe in (pointers, mask) if probe for limit in probe.limits]
    fills = _fill([one for one in limits if not one.moves]), _fill([o for o in limits if o.moves])
    if not pointers:
        return Access(tile.size * item, np.nan, np.nan, np.nan, *fills)
    rank = pointers.at.ndim - 2
    shape = (*[1] * rank, *tile.shape)[len(tile.shape) :]
    origin = pointers.at[(0,) * rank]
    run: Any = 1
    repeats: Any = 1
    divisor = np.gcd.reduce(origin) if not pointers.is_guess else origin[0]
    for axis in range(rank):
        second = [0] * rank
        second[axis] = min(1, pointers.at.shape[axis] - 1)
        stride = pointers.at[(*second, 0)] - origin[0]
        ends = [limit.length for limit in limits if limit.axis == axis - rank]
        length = np.gcd.reduce(np.broadcast_arrays(shape[axis], *ends))
        if pointers.at.shape[axis] > 1:
            repeats = np.where(stride == 0, np.minimum(pointers.repeats, shape[axis]), repeats)
        run = np.where(stride == 1, np.maximum(run, shape[axis]), run)
        divisor = np.gcd(divisor, np.where(stride == 1, length, stride))
    alignment = np.where(run > 1, np.gcd(divisor, WIDEST), 1)
    moves = pointers.moves or pointers.is_guess
    pattern = run * item, alignment, _sharers(origin, blocks), *fills
    is_shared = origin[min(1, len(origin) - 1)] == origin[0]
    return Access(tile.size * item, *pattern, moves, repeats, pointers.is_guess, is_shared)


def _fill(limits: list[Limit]) -> Any:
    """The share of a tile that is not padding, going by the tightest limit on each axis."""
    axes = {limit.axis for limit in limits}
    fills = (least([limit.fill for limit in limits if limit.axis == axis], 1.0) for axis in axes)
    return math.prod(fills, start=1.0)


def _sharers(origin: np.ndarray, blocks: Any) -> Any:
    """How many blocks use the same tile: twice as many for each index bit that it ignores."""
    if len(origin) == 1:
        return np.minimum(blocks, 2 * FIRST_BLOCKS[-1])
    numbers = np.array(FIRST_BLOCKS[1:])[:, None]
    is_same = (origin[1 : len(FIRST_BLOCKS)] == origin[0]) & (numbers < blocks)
    return np.minimum(2.0 ** is_same.sum(0), blocks)
