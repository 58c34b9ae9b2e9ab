"""Why a winner ranked high, by how its structure differs from that of the other configs."""

from typing import NamedTuple

import numpy as np

from ..features.formula import Costs, estimate
from ..model.limits import usage_on
from ..structure import Structure
from ..targets import Target

_NOTABLE = 1.05  # the ratio from which a difference is told
_MOST = 6


class Reason(NamedTuple):
    """One respect in which the winner is better."""

    what: str
    winner: str
    others: str  # their median


def reasons_for(structure: Structure, winner: int, target: Target) -> list[Reason]:
    """The largest advantages first."""
    found = []
    for what, form, values, more_is_better in _measures(structure, target):
        others = np.delete(values, winner)
        if np.isfinite(values[winner]) and np.isfinite(others).any():
            own, usual = values[winner], np.median(others[np.isfinite(others)])
            high, low = (own, usual) if more_is_better else (usual, own)
            if high > _NOTABLE * low:
                reason = Reason(what, format(own, form), format(usual, form))
                found.append((low / high, reason))
    return [reason for _, reason in sorted(found)[:_MOST]]


def _measures(s: Structure, target: Target) -> list[tuple[str, str, np.ndarray, bool]]:
    def total(name: str) -> np.ndarray:
        return s["blocks"] * (s[f"once_{name}"] + s["likely_steps"] * s[f"step_{name}"])

    waves = s["waves"] * (1 - np.nan_to_num(s["idle_share"]))
    measures = [
        ("Share of its work that is not padding", ".0%", s["fill"], True),
        ("Share of the cores that have a block", ".0%", waves / np.ceil(waves), True),
        ("MiB loaded by all blocks", ",.1f", total("loaded_bytes") / 2**20, False),
        ("Adjacent bytes in a load", ",.0f", s["load_run_bytes"], True),
        ("Operations on tiles in all blocks", ",.0f", total("operations"), False),
    ]
    if target.kind == "cpu":
        return measures
    found, if_read = estimate(usage := usage_on(s, target), Costs()), 0 * s["likely_steps"]
    return [
        *measures,
        ("Steps by which its loads run ahead", ".2g", usage.steps_ahead + if_read, True),
        ("Warps at work on a core, estimated", ".0f", found.active_warps, True),
        (
            "Bytes that a thread spills, from its binary or predicted",
            ",.0f",
            found.stack_bytes + if_read,
            False,
        ),
    ]
