"""How tiles meet the problem and the device."""

import functools
from collections.abc import Iterable, Mapping

import numpy as np

from . import names
from .plain import Features

GENERIC = "physics."  # features with this prefix mean the same for every kernel


def per_tile(tiles: Mapping[str, str], config: Features, shape: Features) -> Features:
    found = {}
    for parameter, dimension in tiles.items():
        if parameter in config and dimension in shape:
            tile, extent = config[parameter], shape[dimension]
            count = np.ceil(extent / tile)
            found[f"count({parameter})"] = count
            found[f"waste({parameter})"] = count * tile / extent
            found[f"remainder({parameter})"] = extent % tile / tile
    return found


def whole_kernel(
    tiles: Mapping[str, str],
    config: Features,
    shape: Features,
    target: Features,
    item_bytes: np.ndarray,
) -> Features:
    """The kernel as a grid of blocks, each of which may loop over a reduced dimension."""
    outermost: Features = {}
    for parameter, dimension in tiles.items():
        if parameter in config and dimension in shape:
            outermost[dimension] = np.fmax(outermost.get(dimension, np.nan), config[parameter])
    spread = [dimension for dimension in sorted(outermost) if not names.is_reduction(dimension)]
    looped = [dimension for dimension in sorted(outermost) if names.is_reduction(dimension)]
    if not spread:
        return {}
    counts = {d: np.ceil(shape[d] / tile) for d, tile in outermost.items()}
    unknown = np.full(1, np.nan, np.float32)
    stages = next((v for name, v in config.items() if names.mentions(name, "stage")), unknown)
    warps = next((v for name, v in config.items() if names.mentions(name, "warp")), unknown)
    cores = target.get("cores", unknown)

    area = _product(outermost[d] for d in spread)
    edges = functools.reduce(np.add, (outermost[d] for d in spread))
    depth = _product(outermost[d] for d in looped)
    blocks = _product(counts[d] for d in spread)
    waves = np.ceil(blocks / cores)
    waste = _product(counts[d] * outermost[d] / shape[d] for d in outermost)
    footprint = (edges * depth if looped else area) * item_bytes * np.nan_to_num(stages, nan=1)
    found = {
        "area": area,
        "aspect": outermost[spread[0]] / outermost[spread[-1]],
        "reuse": area / edges,
        "blocks": blocks,
        "blocks_per_core": blocks / cores,
        "wave_fill": blocks / (waves * cores),
        "waste": waste,
        "efficiency": blocks / (waves * cores) / waste,
        "footprint": footprint,
        "traffic": waves * _product(counts[d] for d in looped) * edges * depth,
        "stages": stages,
        "area_per_warp": area / warps,
    }
    if looped:
        found |= {"depth": depth, "steps": _product(counts[d] for d in looped)}
    for memory in ("shared_bytes", "l1_bytes", "l2_bytes"):
        found[f"footprint/{memory}"] = footprint / target.get(memory, unknown)
    return {GENERIC + name: values for name, values in found.items()}


def _product(factors: Iterable[np.ndarray]) -> np.ndarray:
    return functools.reduce(np.multiply, factors, np.ones(1, np.float32))
