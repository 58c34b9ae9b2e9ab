"""A time from what a kernel moves and computes. Only its ratios between configs are used."""

import math

from ..compiler.passes.census import Census
from ..targets import Target

# Rough costs in cycles of one core: a flop of mma, any other flop, a byte, a row, an operation.
_CPU = (1 / 56, 1 / 16, 1 / 8, 12, 12)
_GPU = (1 / 2048, 1 / 128, 1 / 32, 1, 40)
_TYPICAL_CORES = 64
_WIDEST_ITEM = 8  # bytes


def estimate(census: Census, target: Target) -> float | None:
    """None for a kernel that only moves data: its time follows the pattern, not the amount."""
    # The census does not count arithmetic on tiles of one element.
    has_tiles = census.loaded_bytes + census.stored_bytes > _WIDEST_ITEM * census.operations
    if has_tiles and not census.mma_flops and not census.other_flops:
        return None
    amounts = (census.mma_flops, census.other_flops, census.loaded_bytes + census.stored_bytes)
    counts = (*amounts, census.rows_moved, census.operations + 4)
    costs = _CPU if target.kind == "cpu" else _GPU
    cycles = sum(count * cost for count, cost in zip(counts, costs, strict=True))
    room = target.l2_bytes if target.kind == "cpu" else target.shared_bytes
    crowding = max(1, 2 * census.footprint_bytes / room) ** 0.5 if room else 1
    return cycles * crowding * math.ceil(max(census.blocks, 1) / (target.cores or _TYPICAL_CORES))
