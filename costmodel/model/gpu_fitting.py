"""Fitting the pretrained stage for GPUs: all of it, or a user's trees on top of it."""

import collections
import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..features import Features
from ..features.formula import Costs, estimate
from ..features.structural import FAILURE_TRENDS, TRENDS
from ..features.usage import ResourceUsage, usage_of
from .compilers import SHIPPED
from .dataset import Dataset
from .gpu import HOPELESS, GpuModel, WinnersTrees, chances_of, is_read, kind_of
from .gpu_features import by_target, features_of
from .losses import Loss, listwise, side_by_side, squared_error
from .novelty import traits_seen
from .settings import Boosting, ModelSettings
from .trees import Trees
from .weighing import groups_of, some_of_each, weights_of

_BOOSTING = {"base_score": 0, "max_bin": 128, "subsample": 0.8}
_FOR_FAILURES = {"rounds": 40, "max_depth": 4, "eta": 0.3, "base_score": 0.1, "max_bin": 128}


def fitted(data: Dataset, start: GpuModel | None, settings: ModelSettings) -> GpuModel | None:
    """Adds trees to `start`, or else fits everything. None if no runs can teach it."""
    is_gpu = np.array([problem.target.kind != "cpu" for problem in data.problems], bool)
    data = data.take(data.described[(is_gpu[data.problem] * data.weight)[data.described] > 0])
    # How one kernel's speed follows its geometry alone is no guide to another's.
    if not len(data := data.passing()) or not (is_read(data) * data.scores).any():
        return None
    seen = traits_seen(data.take(np.flatnonzero(is_read(data))))
    return _extended(start, data, seen, settings) if start else _pretrained(data, seen, settings)


def _pretrained(data: Dataset, seen: np.ndarray, settings: ModelSettings) -> GpuModel | None:
    costs = _costs(data, weights := weights_of(data, settings), settings)
    features, beside = features_of(data, costs, SHIPPED)
    failures = _failures(data, features, weights, settings)
    chances = chances_of(failures, SHIPPED, data.structure, features, beside)
    lessons = _Lessons(data, features, features["speed"].clip(max=1), chances, weights, settings)
    is_timed, is_rival = lessons.is_timed & (data.scores > 0), lessons.is_rival
    by_times = lessons.trees(settings.from_times, is_timed, np.zeros_like(is_rival))
    by_both = lessons.trees(settings.from_winners, is_timed, is_rival) if is_rival.any() else None
    if not (trees := by_times or by_both):
        return None
    winners = WinnersTrees(by_both, seen) if by_times and by_both else None
    return GpuModel(costs, trees, failures, compiler=SHIPPED, seen=seen, winners=winners)


def _extended(
    start: GpuModel, data: Dataset, seen: np.ndarray, settings: ModelSettings
) -> GpuModel | None:
    features, beside = features_of(data, start.costs, start.compiler)
    chances = chances_of(start.failures, start.compiler, data.structure, features, beside)
    earlier, weights = start.scores(data, features), weights_of(data, settings)
    lessons = _Lessons(data, features, earlier, chances, weights, settings)
    if not (added := lessons.trees(settings.added, lessons.is_timed, lessons.is_rival)):
        return None
    taught = _with_company(data, np.flatnonzero(lessons.is_timed | lessons.is_rival))
    kinds = tuple(np.unique(kind_of(data.structure)[taught]).tolist())
    seen = seen if start.seen is None else np.unique(np.r_[start.seen, seen], axis=0)
    return dataclasses.replace(start, added=added, kinds=kinds, seen=seen)


@dataclass(frozen=True)
class _Lessons:
    """What trees can learn from the data. Each array has a value for each of its rows."""

    data: Dataset
    features: Features
    earlier: np.ndarray  # the scores of the stage before, whose errors the trees learn
    chances: np.ndarray
    weights: np.ndarray
    settings: ModelSettings

    @property
    def is_timed(self) -> np.ndarray:
        return self.data.has_times[self.data.problem] & is_read(self.data)

    @property
    def is_rival(self) -> np.ndarray:
        """In a problem with only winners, the configs that trees could bring to the top."""
        data, is_hopeful = self.data, (self.features["speed"] > HOPELESS) & (self.chances > 0.1)
        found = ~data.has_times[data.problem] & is_read(data) & is_hopeful
        return found & (np.bincount(data.problem, found & data.is_best) > 0)[data.problem]

    def trees(self, how: Boosting, is_timed: np.ndarray, is_rival: np.ndarray) -> Trees | None:
        rng = np.random.default_rng(0)
        fits = [self._drawn(is_timed, is_rival, rng) for _ in range(how.fits)]
        fits = [(rows, loss) for rows, loss in fits if len(rows)]
        return Trees.averaged(self.features, fits, _for_xgboost(how), TRENDS) if fits else None

    def _drawn(
        self, is_timed: np.ndarray, is_rival: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, Loss]:
        """One fit's rows. Slow runs are thinned, unless the stage before took them for fast."""
        data, settings = self.data, self.settings
        is_kept = rng.random(len(data)) < 0.25 + 2 * np.maximum(data.scores, self.earlier) ** 2
        timed = _with_company(
            data, some_of_each(data, is_kept & is_timed, settings.sweep_rows, rng)
        )
        share = min(1, settings.listed_rows / max(1, is_rival.sum()))
        is_drawn = (rng.random(len(data.problems)) < share)[data.problem]
        lists = _with_company(data, np.flatnonzero(is_rival & is_drawn))
        counts = np.bincount(data.problem[np.r_[timed, lists]], minlength=len(data.problems))
        weights = self.weights * ((counts - 1) / 15).clip(0, 1)[data.problem]
        by_time = squared_error(data, timed, weights, settings, self.earlier)
        by_winner = listwise(data, lists, weights / share, settings, self.earlier, self.chances)
        return np.r_[timed, lists], side_by_side(by_time, len(timed), by_winner)


def _with_company(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """Those that have another of their problem to be compared with."""
    return rows[np.bincount(data.problem[rows])[data.problem[rows]] > 1]


def _for_xgboost(how: Boosting) -> dict[str, Any]:
    shape = {"rounds": how.rounds, "max_depth": how.depth, "colsample_bynode": how.features}
    return (
        _BOOSTING | shape | {"eta": how.rate, "min_child_weight": how.leaf, "lambda": how.damping}
    )


def _failures(
    data: Dataset, features: Features, weights: np.ndarray, settings: ModelSettings
) -> Trees:
    """A config that lost, with no time, may or may not have run."""
    rng, known = np.random.default_rng(0), {name: features[name] for name in FAILURE_TRENDS}
    rows = some_of_each(data, ~data.is_bound, settings.sweep_rows // 4, rng)
    return Trees.fit(known, data, rows, weights, _FOR_FAILURES, "failure", trends=FAILURE_TRENDS)


def _costs(data: Dataset, weights: np.ndarray, settings: ModelSettings) -> Costs:
    """By least squares on the logarithms, mostly blind to an error that a whole problem shares."""
    from scipy.optimize import least_squares

    rng, group = np.random.default_rng(0), groups_of(data)
    is_usable = (data.scores > 0.1) & np.isfinite(data.seconds) & is_read(data)
    by_group = collections.defaultdict(list)
    for problem in rng.permutation(np.flatnonzero(np.bincount(data.problem, is_usable) >= 6)):
        by_group[group[problem]].append(problem)
    taken = [at for own in by_group.values() for at in own[: settings.usual_problems // 2]]
    if not len(rows := some_of_each(data, is_usable & np.isin(data.problem, taken), 40, rng)):
        return Costs()
    weight, data = ((0.2 + data.scores) * weights.clip(max=1))[rows], data.take(rows)
    usage = ResourceUsage(
        **by_target(
            data, lambda s, machine: vars(usage_of(s, machine, SHIPPED.predict(s, machine)))
        )
    )
    start, totals = np.array(dataclasses.astuple(Costs())), np.bincount(data.problem, weight)

    def residuals(logs: np.ndarray) -> np.ndarray:
        errors = np.log(estimate(usage, Costs(*start * np.exp(logs))).seconds / data.seconds)
        shared = np.bincount(data.problem, weight * errors) / totals
        errors -= settings.forgiven * shared[data.problem]
        return np.r_[np.sqrt(weight) * np.tanh(1.5 * errors) / 1.5, 2 * logs]

    def slopes(logs: np.ndarray) -> np.ndarray:
        """Over a wide step, since the formula has stairs."""
        here, steps = residuals(logs), 0.05 * np.eye(len(logs))
        return np.array([(residuals(logs + step) - here) / 0.05 for step in steps]).T

    found = least_squares(residuals, np.zeros(len(start)), slopes, max_nfev=25)
    return Costs(*(float(f"{cost:.4g}") for cost in start * np.exp(found.x)))
