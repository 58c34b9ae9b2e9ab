"""From a walk through a kernel's IR to the entries of its structure."""

from typing import Any

import numpy as np

from ..compiler.ir import bytes_of
from .access import FIRST_BLOCKS, WIDEST, Access
from .entries import AMOUNTS
from .probes import least
from .tally import Walk

_SAMPLE = slice(len(FIRST_BLOCKS) + 1, None)


def entries_of(walk: Walk) -> dict[str, Any]:
    tally = walk.tally
    steps = _mean(tally.steps)
    found = {"likely_steps": steps, "most_steps": np.atleast_2d(tally.steps).max(0)}
    found |= {} if walk.depends_on_data else {"steps": steps}
    found |= {} if walk.stages is None else {"stages": walk.stages}
    for name in AMOUNTS:
        found[f"once_{name}"] = _mean(tally.once[name])
        found[f"step_{name}"] = np.where(steps > 0, _mean(tally.looped[name]) / steps, 0)
    is_idle = np.atleast_2d(tally.once["stored_bytes"] + tally.steps == 0)
    found["idle_share"] = _mean(is_idle) % 1  # if no block seems to work, its work is not seen
    found |= {"carried_bytes": walk.carried_bytes, "live_bytes": tally.live_bytes}
    return found | {"footprint_bytes": walk.step_bytes} | _of_memory(walk) | _of_products(walk)


def _of_memory(walk: Walk) -> dict[str, Any]:
    """The entries for loads and stores. Each access is weighted by the bytes that it moves."""
    found: dict[str, Any] = {}
    accesses = [(one, one.size * _mean(n), stores) for one, n, stores in walk.tally.accesses]
    for side in ("load", "store"):
        some = [(one, size) for one, size, stores in accesses if stores == (side == "store")]
        if not some:
            continue
        total = sum(size for _, size in some)
        some = [(_if_small(one, size < total / 8), size) for one, size in some]
        large = [(one, size >= total / 8) for one, size in some]
        found[f"{side}_run_bytes"] = total / sum(size / one.run_bytes for one, size in some)
        divisors = [np.where(counts, one.alignment, WIDEST) for one, counts in large]
        found[f"{side}_alignment"] = least(divisors, WIDEST)
        if side == "load":
            found["neighbour_share"] = sum(size * one.is_shared for one, size in some) / total
            found["gathered_share"] = sum(size * one.is_gathered for one, size in some) / total
            found["reuse"] = total / sum(size / one.sharers for one, size in some)
            runs = [np.where(counts, one.run_bytes, np.inf) for one, counts in large]
            found["least_run_bytes"] = least(runs, found["load_run_bytes"])
    found["step_fill"] = least([one.step_fill for one, *_ in accesses], 1.0)
    found["fill"] = found["step_fill"] * least([one.block_fill for one, *_ in accesses], 1.0)
    return found


def _if_small(access: Access, is_small: Any) -> Access:
    """A small access to unknown addresses, such as that of some scales, must not hide the rest."""
    is_unknown = is_small & np.isnan(access.run_bytes)
    return access._replace(
        run_bytes=np.where(is_unknown, access.size, access.run_bytes),
        sharers=np.where(is_unknown, 1, access.sharers),
    )


def _of_products(walk: Walk) -> dict[str, Any]:
    sizes = {op: op.result.size * bytes_of(op.result.dtype) for op in walk.operands}
    staged = [op for op, is_in_loop in walk.operands.items() if is_in_loop]
    found = {
        "staged_bytes": sum(sizes[op] for op in staged),
        "aligned_bytes": sum(sizes[op] * (walk.loads[op].alignment == WIDEST) for op in staged),
        "resident_bytes": sum(size for op, size in sizes.items() if op not in staged),
        "matrix_products": len(set(walk.products)),
    }
    most: Any = 0
    for op in walk.products:
        left, size = op.operands[0], op.result.size * op.operands[0].shape[-1]
        is_exact = left.dtype in ("float32", "float64") and op["is_exact"] is not False
        own = {"rows": op.result.shape[-2], "columns": op.result.shape[-1], "depth": left.shape[-1]}
        own |= {"item_bytes": bytes_of(left.dtype), "is_exact": is_exact}
        bits = op["bits"] or (4 if left.dtype.startswith("float4") else 8 * bytes_of(left.dtype))
        own |= {"item_bits": bits, "is_integer": "int" in left.dtype}
        for name, value in own.items():
            found[f"matrix_{name}"] = np.where(size > most, value, found.get(f"matrix_{name}", 0))
        most = np.maximum(most, size)
    return found


def _mean(by_block: Any) -> np.ndarray:
    values = np.atleast_2d(by_block)
    return (values if len(values) == 1 else values[_SAMPLE]).mean(0)
