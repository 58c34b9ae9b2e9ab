"""One description of what a launch does, whichever language its kernel is written in."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..compiler.ir import Block, bytes_of
from ..targets import Target
from . import reading, template
from .access import FIRST_BLOCKS, SPREAD, WIDEST
from .probes import Probe, least, scalar
from .sketch import Region, Sketch
from .tally import Walk

# An array for each entry, with a row for each config. NaN is what could not be read.
Structure = dict[str, np.ndarray]
AMOUNTS = {
    "loaded_bytes": "bytes loaded",
    "stored_bytes": "bytes stored",
    "matrix_flops": "flops in matrix products",
    "other_flops": "other flops",
    "reductions": "values reduced to",
    "atomics": "atomic updates",
    "runs": "runs of adjacent elements moved",
    "operations": "operations on tiles",
}
# Stored trials hold these names, so none is ever renamed.
ENTRIES = {
    "blocks": "blocks",
    "waves": "blocks for each core",
    "threads": "threads in a block",
    "row_threads": "threads along x",
    "stages": "pipeline stages",
    "steps": "loop steps of an average block",
    "likely_steps": "the same, with a guess for a bound that depends on data",
    "most_steps": "those of the busiest block",
    **{f"step_{name}": f"{words} in a step" for name, words in AMOUNTS.items()},
    **{f"once_{name}": f"{words} outside loops" for name, words in AMOUNTS.items()},
    "load_run_bytes": "adjacent bytes in a load",
    "least_run_bytes": "the fewest of those in any large load",
    "store_run_bytes": "adjacent bytes in a store",
    "load_alignment": "elements by which the loads' runs divide, up to 16",
    "store_alignment": "the same for stores",
    "reuse": "neighbouring blocks that load the same tile",
    "fill": "share of the work that is not padding",
    "step_fill": "the same, along the loop alone",
    "matrix_rows": "rows of the largest matrix product",
    "matrix_columns": "its columns",
    "matrix_depth": "its depth",
    "matrix_item_bytes": "bytes of an element of its operands",
    "matrix_is_exact": "whether it multiplies in full precision",
    "matrix_products": "matrix products in the code",
    "staged_bytes": "bytes that a step loads for matrix products",
    "aligned_bytes": "those of them whose runs divide by 16 elements",
    "resident_bytes": "bytes loaded once for matrix products",
    "carried_bytes": "bytes carried from step to step",
    "live_bytes": "most bytes of tiles in use at once",
    "footprint_bytes": "bytes that a step loads or multiplies into",
    "array_bytes": "bytes of all arrays",
    "shared_bytes": "bytes of shared memory that the launch or the binary names",
    "registers": "registers of a thread, from the binary",
    "stack_bytes": "bytes of stack, from the binary",
    "launches": "launches; the other entries are of the largest",
    "extra_bytes": "bytes that the others move or clear",
    "is_refused": "whether the compiler's front end refuses the config",
}
_CHUNK = 4096  # configs in one walk
_SAMPLE = slice(len(FIRST_BLOCKS), len(FIRST_BLOCKS) + len(SPREAD))


def describe(
    launches: Sequence[Sequence[Sketch] | None], target: Target, most_s: float
) -> Structure:
    """For each config its launches, or None if its factory refused it. `most_s` is for reading."""
    sketches = [sketch for some in launches for sketch in some or ()]
    each = _describe(sketches, target, reading.Budget(most_s))
    counts = np.array([len(some or ()) for some in launches])
    steps = np.nan_to_num(each["likely_steps"])
    moved = sum(each[f"once_{n}"] + steps * each[f"step_{n}"] for n in list(AMOUNTS)[:2])
    moved = np.where(np.isnan(moved), each["array_bytes"], moved * each["blocks"])
    config = np.repeat(np.arange(len(launches)), counts)
    # Each config's largest launch comes last among its own.
    main = np.lexsort((moved, config))[np.cumsum(counts)[counts > 0] - 1]
    found = _missing(len(launches))
    for name in ENTRIES:
        found[name][counts > 0] = each[name][main]
    found["extra_bytes"] = 1.0 * np.bincount(config, moved + each["extra_bytes"], len(launches))
    found["extra_bytes"][counts > 0] -= moved[main]
    refused = np.bincount(config, each["is_refused"], len(launches))
    refused = refused + np.array([some is None for some in launches], float)
    found["is_refused"], found["launches"] = refused.clip(max=1), counts.astype(float)
    return found


def record_of(structure: Structure, row: int) -> dict[str, float]:
    """As it is stored with a trial: without what is missing, and to four digits."""
    values = {name: float(column[row]) for name, column in structure.items()}
    rounded = {n: float(f"{value:.4g}") for n, value in values.items() if math.isfinite(value)}
    return {n: int(values[n]) if values[n].is_integer() else value for n, value in rounded.items()}


def structure_of(records: Iterable[Mapping[str, Any]]) -> Structure:
    table = np.array([[record.get(name) for name in ENTRIES] for record in records], float)
    return dict(zip(ENTRIES, table.reshape(-1, len(ENTRIES)).T, strict=True))


def _missing(rows: int) -> Structure:
    return dict(zip(ENTRIES, np.full((len(ENTRIES), rows), np.nan), strict=True))


def _describe(sketches: Sequence[Sketch], target: Target, budget: reading.Budget) -> Structure:
    found = _missing(len(sketches))
    if not sketches:
        return found
    grids, words, codes, constants, *numbers = zip(*sketches, strict=True)
    threads, stages, warps, row_threads, shared, cleared = (np.array(n, float) for n in numbers)
    grid = np.array(grids, np.int64).clip(1).T
    found["blocks"] = grid.prod(0, dtype=float)
    found["waves"] = found["blocks"] / (target.cores or np.nan)
    found["threads"] = np.where(np.isnan(warps), threads, warps * (target.warp_size or 32))
    found |= {"stages": stages, "row_threads": row_threads, "shared_bytes": shared}
    found |= {"extra_bytes": cleared, "is_refused": np.zeros(len(sketches))}
    distinct_words, word = _numbered(words, map(id, words))
    sizes = [sum(w.size for w in some if type(w) is Region) for some in distinct_words]
    found["array_bytes"] = np.array(sizes, float)[word]
    distinct_codes, code_of = _numbered(codes, (code and code.key for code in codes))
    for number, code in enumerate(distinct_codes):
        if code is None:
            continue
        rows = np.flatnonzero(code_of == number)
        own = constants if len(distinct_codes) == 1 else [constants[row] for row in rows]
        distinct, constant = _numbered(own, own)
        groups = reading.read(code, distinct, budget)
        for group in groups:
            inside = np.flatnonzero(np.isin(constant, group.rows))
            if not group.form:  # if all are refused, the fault is not the configs'
                is_refused = group.form is None and any(other.form for other in groups)
                found["is_refused"][rows[inside]] = is_refused
                continue
            place = np.searchsorted(group.rows, constant[inside])
            for start in range(0, len(inside), _CHUNK):
                some, at = rows[inside[start:][:_CHUNK]], place[start:][:_CHUNK]
                # Configs that differ only in warps or stages do the same.
                keys = np.vstack([at, word[some], grid[:, some]]).T.copy().view("V40")
                _, firsts, same = np.unique(keys.ravel(), return_index=True, return_inverse=True)
                body = template.join(group.form, [n[at[firsts]] for n in group.numbers])
                arguments = _arguments(distinct_words, word[some[firsts]])
                for name, values in _walked(body, arguments, grid[:, some[firsts]]).items():
                    found[name][some] = np.broadcast_to(values, len(firsts))[same]
    return found


def _numbered(items: Sequence[Any], keys: Iterable[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct items, and each item's place among them."""
    places: dict[Any, int] = {}
    place = np.array([places.setdefault(key, len(places)) for key in keys])
    return [items[row] for row in np.unique(place, return_index=True)[1]], place


def _arguments(words: Sequence[tuple[Any, ...]], rows: np.ndarray) -> list[Probe | None]:
    used, place = np.unique(rows, return_inverse=True)
    place = place if len(used) > 1 else place[:1]
    arguments: list[Probe | None] = []
    for values in zip(*(words[row] for row in used), strict=True):
        numbers = [value.misalignment if type(value) is Region else value for value in values]
        arguments.append(None if None in numbers else Probe(scalar(np.array(numbers)[place])))
    return arguments


def _walked(body: Block, arguments: list[Probe | None], grid: np.ndarray) -> dict[str, Any]:
    try:
        with np.errstate(all="ignore"):
            return _entries(Walk(body, arguments, grid))
    except (ValueError, LookupError, TypeError):  # an operation that is not used as expected
        return {}


def _entries(walk: Walk) -> dict[str, Any]:
    tally = walk.tally
    steps = _mean(tally.steps)
    found = {"likely_steps": steps, "most_steps": np.atleast_2d(tally.steps).max(0)}
    found |= {} if walk.depends_on_data else {"steps": steps}
    found |= {} if walk.stages is None else {"stages": walk.stages}
    for name in AMOUNTS:
        found[f"once_{name}"] = _mean(tally.once[name])
        found[f"step_{name}"] = np.where(steps > 0, _mean(tally.looped[name]) / steps, 0)
    found |= {"carried_bytes": walk.carried_bytes, "live_bytes": tally.live_bytes}
    return found | {"footprint_bytes": walk.step_bytes} | _of_memory(walk) | _of_products(walk)


def _of_memory(walk: Walk) -> dict[str, Any]:
    """Each access counts by the bytes that it moves."""
    found: dict[str, Any] = {}
    accesses = [(one, one.size * _mean(n), stores) for one, n, stores in walk.tally.accesses]
    for side in ("load", "store"):
        some = [(one, size) for one, size, stores in accesses if stores == (side == "store")]
        if not some:
            continue
        total = sum(size for _, size in some)
        large = [(one, size >= total / 8) for one, size in some]
        found[f"{side}_run_bytes"] = total / sum(size / one.run_bytes for one, size in some)
        divisors = [np.where(counts, one.alignment, WIDEST) for one, counts in large]
        found[f"{side}_alignment"] = least(divisors, WIDEST)
        if side == "load":
            found["reuse"] = total / sum(size / one.sharers for one, size in some)
            runs = [np.where(counts, one.run_bytes, np.inf) for one, counts in large]
            found["least_run_bytes"] = least(runs, found["load_run_bytes"])
    found["step_fill"] = least([one.step_fill for one, *_ in accesses], 1.0)
    found["fill"] = found["step_fill"] * least([one.block_fill for one, *_ in accesses], 1.0)
    return found


def _of_products(walk: Walk) -> dict[str, Any]:
    sizes = {op: op.result.size * bytes_of(op.result.dtype) for op in walk.operands}
    found = {
        "staged_bytes": sum(size for op, size in sizes.items() if walk.operands[op]),
        "aligned_bytes": sum(
            size * (walk.loads[op].alignment == WIDEST)
            for op, size in sizes.items()
            if walk.operands[op]
        ),
        "resident_bytes": sum(size for op, size in sizes.items() if not walk.operands[op]),
        "matrix_products": len(set(walk.products)),
    }
    most: Any = 0
    for op in walk.products:
        left, size = op.operands[0], op.result.size * op.operands[0].shape[-1]
        is_exact = left.dtype in ("float32", "float64") and op["is_exact"] is not False
        own = {"rows": op.result.shape[-2], "columns": op.result.shape[-1], "depth": left.shape[-1]}
        own |= {"item_bytes": bytes_of(left.dtype), "is_exact": is_exact}
        for name, value in own.items():
            found[f"matrix_{name}"] = np.where(size > most, value, found.get(f"matrix_{name}", 0))
        most = np.maximum(most, size)
    return found


def _mean(by_block: Any) -> np.ndarray:
    values = np.atleast_2d(by_block)
    return (values if len(values) == 1 else values[_SAMPLE]).mean(0)
