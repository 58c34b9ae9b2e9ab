"""A better guess from estimates that are too costly to make for every candidate."""

from collections.abc import Callable

import numpy as np

from .belief import Belief

_SHORTLIST = 40
_TRUST = 0.75


def reranked(
    belief: Belief | None, size: int, estimate: Callable[[int], float | None], seed: int
) -> Belief | None:
    """The shortlist is the most promising half and a sample. `estimate` grows with the time."""
    order = np.random.default_rng(seed).permutation(size)
    if belief:
        order = np.r_[np.argsort(-belief.mean, kind="stable")[: _SHORTLIST // 2], order]
    shortlist, costs = list(dict.fromkeys(order[: 2 * _SHORTLIST].tolist()))[:_SHORTLIST], []
    for index in shortlist:
        if (cost := estimate(index)) is None:
            return belief
        costs.append(cost)
    if not 0 < min(costs) < max(costs):
        return belief
    scores = min(costs) / np.array(costs)
    before = belief.mean if belief else np.ones(size, np.float32)
    # Those that were not looked at are taken for middling.
    mean = (1 - _TRUST) * before + _TRUST * np.float32(np.median(scores))
    mean[shortlist] = (1 - _TRUST) * before[shortlist] + _TRUST * scores
    return Belief.guessed(mean)
