"""A better guess for a kernel with no runs, from reading the kernel itself."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..columns import Table
from ..store import Problem
from .base import CostModel, Prediction
from .settings import DEFAULTS, ModelSettings


@dataclass(frozen=True)
class RooflineModel:
    """Reading is costly, so it takes a shortlist: another model's favourites, and a sample."""

    base: CostModel
    estimate: Callable[[int], float | None]  # from a candidate's row; it grows with the time
    seed: int = 0
    settings: ModelSettings = DEFAULTS

    def predict(self, candidates: Table, problem: Problem) -> Prediction | None:
        before, size = self.base.predict(candidates, problem), candidates.rows
        if size <= 2 or (before and before.is_of_kernel):
            return before
        most, trust = self.settings.shortlist, self.settings.roofline_trust
        order = np.random.default_rng(self.seed).permutation(size)
        if before:
            order = np.r_[np.argsort(-before.mean, kind="stable")[: most // 2], order]
        shortlist, costs = list(dict.fromkeys(order[: 2 * most].tolist()))[:most], []
        for index in shortlist:
            if (cost := self.estimate(index)) is None:
                return before
            costs.append(cost)
        if not 0 < min(costs) < max(costs):
            return before
        scores = min(costs) / np.array(costs)
        kept = (1 - trust) * (before.mean if before else np.ones(size, np.float32))
        # Those that were not looked at are taken for middling.
        mean = kept + trust * np.float32(np.median(scores))
        mean[shortlist] = kept[shortlist] + trust * scores
        return Prediction.guessed(mean, self.settings.deviation_of_a_guess)
