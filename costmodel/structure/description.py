"""One description of what a launch does, whichever language its kernel is written in."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..compiler.ir import Block
from ..targets import Target, machine_of
from . import reading, template
from .access import WIDEST
from .descriptor import ArrayExtent, Hint, LaunchDescriptor
from .entries import AMOUNTS, ENTRIES, HINTS, Structure, missing
from .probes import Probe, scalar
from .summary import entries_of
from .tally import Walk
from .tiles import tiles_of

_CHUNK = 512  # distinct configs in one walk, which holds each scalar for every sampled block
logger = logging.getLogger(__name__)


def describe(
    launches: Sequence[Sequence[LaunchDescriptor] | None],
    target: Target,
    most_s: float,
    causes: list[str] | None = None,
) -> Structure:
    """The structure of each config, given its launches, or None where the factory refused it.

    Reading the kernels' code may take `most_s` seconds. Why any could not be read is added
    to `causes`.
    """
    descriptors = [descriptor for some in launches for descriptor in some or ()]
    each = _describe(descriptors, target, budget := reading.Budget(most_s))
    if causes is not None:
        causes += budget.causes
    counts = np.array([len(some or ()) for some in launches])
    steps = np.nan_to_num(each["likely_steps"])
    moved = sum(each[f"once_{n}"] + steps * each[f"step_{n}"] for n in list(AMOUNTS)[:2])
    moved = np.where(np.isnan(moved), each["array_bytes"], moved * each["blocks"])
    config = np.repeat(np.arange(len(launches)), counts)
    # Each config's largest launch comes last among its own.
    main = np.lexsort((moved, config))[np.cumsum(counts)[counts > 0] - 1]
    found = missing(len(launches))
    for name in ENTRIES:
        found[name][counts > 0] = each[name][main]
    moved = np.minimum(moved, each["array_bytes"])  # the caches serve the rest
    found["extra_bytes"] = 1.0 * np.bincount(config, moved + each["extra_bytes"], len(launches))
    found["extra_bytes"][counts > 0] -= moved[main]
    refused = np.bincount(config, each["is_refused"], len(launches))
    refused = refused + np.array([some is None for some in launches], float)
    # An empty grid, beside others that are not, would leave the work undone.
    refused += (found["blocks"] == 0) & (found["blocks"] > 0).any()
    found["is_refused"], found["launches"] = refused.clip(max=1), counts.astype(float)
    return found


def _describe(
    descriptors: Sequence[LaunchDescriptor], target: Target, budget: reading.Budget
) -> Structure:
    found = missing(len(descriptors))
    if not descriptors:
        return found
    grids, words, codes, constants, *numbers, hints = zip(*descriptors, strict=True)
    threads, stages, warps, row_threads, shared, cleared = (np.array(n, float) for n in numbers)
    grid = np.array(grids, np.int64).T
    found["blocks"], grid = grid.prod(0, dtype=float), grid.clip(1)
    is_refused = ~np.isnan(warps) & ~np.isin(warps, 2 ** np.arange(8))
    found["waves"] = found["blocks"] / (target.cores or np.nan)
    found["threads"] = np.where(np.isnan(warps), threads, warps * (target.warp_size or 32))
    stages[np.isnan(stages) & ~np.isnan(warps)] = machine_of(target).default_stages
    found |= _hinted(hints, target) | {"warps": warps}
    found |= {"stages": stages, "row_threads": row_threads, "shared_bytes": shared}
    found |= {"extra_bytes": cleared, "is_refused": 1.0 * is_refused}
    distinct_words, word = _numbered(words, map(id, words))
    sizes = [sum(w.size for w in some if type(w) is ArrayExtent) for some in distinct_words]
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
                if group.form is None and any(other.form for other in groups):
                    found["is_refused"][rows[inside]] = 1
                continue
            place = np.searchsorted(group.rows, constant[inside])
            members = rows[inside]
            # Configs that differ only in warps or stages do the same.
            keys = np.vstack([place, word[members], grid[:, members]]).T.copy().view("V40")
            _, firsts, same = np.unique(keys.ravel(), return_index=True, return_inverse=True)
            for start in range(0, len(firsts), _CHUNK):
                some = members[chosen := firsts[start:][:_CHUNK]]
                body = template.join(group.form, [n[place[chosen]] for n in group.numbers])
                arguments = _arguments(distinct_words, word[some])
                launched = grid[:, some], found["array_bytes"][some]
                alike = np.flatnonzero(same // _CHUNK == start // _CHUNK)
                for name, values in _walked(body, arguments, *launched, budget).items():
                    values = np.broadcast_to(values, len(some))
                    found[name][members[alike]] = values[same[alike] - start]
    return found


def _hinted(hints: Sequence[tuple[Hint, ...]], target: Target) -> Structure:
    distinct, place = _numbered(hints, hints)
    found = {entry: np.full(len(distinct), np.nan) for entry in HINTS}
    for row, own in enumerate(distinct):
        for entry, value, arch in sorted(own, key=lambda hint: hint.arch):
            if arch in ("", target.arch):
                found[entry][row] = value
    return {entry: values[place] for entry, values in found.items()}


def _numbered(items: Sequence[Any], keys: Iterable[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct items, and each item's place among them."""
    places: dict[Any, int] = {}
    place = np.array([places.setdefault(key, len(places)) for key in keys])
    return [items[row] for row in np.unique(place, return_index=True)[1]], place


def _arguments(words: Sequence[tuple[Any, ...]], rows: np.ndarray) -> list[Probe | None]:
    used, place = np.unique(rows, return_inverse=True)
    place = place if len(used) > 1 else place[:1]
    return [_argument(values, place) for values in zip(*(words[row] for row in used), strict=True)]


def _argument(values: Sequence[Any], place: np.ndarray) -> Probe | None:
    """One parameter, from its distinct values and each config's place among them."""
    numbers = [value.misalignment if type(value) is ArrayExtent else value for value in values]
    if None in numbers:
        return None
    if not all(type(value) is ArrayExtent and value.values for value in values):
        return Probe(scalar(np.array(numbers)[place]))
    # The configs' arrays lie one after another, each at its own alignment.
    size = WIDEST * (2 + max(len(value.values) for value in values) // 8 // WIDEST)
    starts, memory = size * np.arange(len(values)) + numbers, np.zeros(size * len(values), np.int64)
    for start, value in zip(starts, values, strict=True):
        memory[start:][: len(value.values) // 8] = np.frombuffer(value.values, np.int64)
    return Probe(scalar(starts[place]), memory=memory)


def _walked(
    body: Block,
    arguments: list[Probe | None],
    grid: np.ndarray,
    size: np.ndarray,
    budget: reading.Budget,
) -> dict[str, Any]:
    try:
        with np.errstate(all="ignore"):
            return entries_of(walk := Walk(body, arguments, grid, size)) | tiles_of(walk, body)
    except (ValueError, LookupError, TypeError):  # an operation that is not used as expected
        logger.info("a kernel's IR cannot be followed", exc_info=True)
        budget.causes.append("its IR cannot be followed")
        return {}
