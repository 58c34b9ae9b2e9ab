"""Gradient-boosted trees that predict each config's speed as a fraction of the best."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..features import Features, as_matrix
from .settings import DEFAULTS, ModelSettings

OBJECTIVES = ("regression", "ranking")
_THREADED_ROWS = 5_000  # below this, threads gain nothing and spin on while a kernel is timed
_SHORTLIST = 15_000
_ROUGH_TREES = 40
_SCALE_POINTS = 64
# Features, scores, weights and each row's problem. Rows are grouped by problem.
Examples = tuple[Features, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Trees:
    """An XGBoost booster, with the names of its features."""

    schema: list[str]
    booster: Any
    # A ranking objective gives only an order. These points map its output to scores.
    scale: list[list[float]] | None = None
    # The label is this power of the score, since fast configs matter most. Model files assume it.
    power: ClassVar[int] = 2

    @classmethod
    def fit(
        cls,
        examples: Examples,
        objective: str = "regression",
        settings: ModelSettings = DEFAULTS,
        *,
        trends: Mapping[str, int] | None = None,
        **parameters: Any,
    ) -> "Trees":
        """`trends` names the features with which a score can only rise (1) or fall (-1)."""
        import xgboost

        features, all_scores, weights, problem = examples
        schema = sorted(name for name, values in features.items() if _varies(values))
        schema, rows = schema or ["nothing"], _telling_rows(all_scores, settings)
        parameters = _parameters_for(len(rows)) | parameters
        if trends:
            parameters["monotone_constraints"] = tuple(trends.get(name, 0) for name in schema)
        matrix = as_matrix(features, schema, len(all_scores), rows)
        scores, problem = all_scores[rows], problem[rows]
        loss, labels = None, {}
        if objective == "ranking":
            parameters |= {
                "objective": "rank:ndcg",
                "ndcg_exp_gain": False,
                "min_child_weight": 0.1,
            }
            parameters |= {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 2}
            labels = {"label": scores**cls.power, "qid": problem}
        else:
            loss = _squared_error(scores, weights[rows], problem, settings)
        same = {key: parameters[key] for key in ("max_bin", "nthread")}
        data, rounds = xgboost.QuantileDMatrix(matrix, **labels, **same), parameters.pop("rounds")
        booster, scale = xgboost.train(parameters, data, rounds, obj=loss), None
        if objective == "ranking":
            step = max(1, len(rows) // 50_000)
            scale = _scale(booster.inplace_predict(matrix[::step]), scores[::step])
        booster.set_param({"nthread": 1})
        return cls(schema, booster, scale)

    @property
    def objective(self) -> str:
        return "ranking" if self.scale else "regression"

    def importances(self) -> dict[str, float]:
        """Each feature's share of the gain."""
        gains = self.booster.get_score(importance_type="total_gain")
        total = sum(gains.values()) or 1
        return {name: gains.get(f"f{at}", 0) / total for at, name in enumerate(self.schema)}

    def predict(self, features: Features, rows: int) -> np.ndarray:
        """Of many candidates, the first trees pick a shortlist, and only that meets the rest."""
        matrix = as_matrix(features, self.schema, rows)
        if rows <= 2 * _SHORTLIST or self.booster.num_boosted_rounds() <= _ROUGH_TREES:
            raw = self.booster.inplace_predict(matrix)
        else:
            raw = self.booster.inplace_predict(matrix, iteration_range=(0, _ROUGH_TREES)).copy()
            best = np.sort(np.argpartition(-raw, _SHORTLIST)[:_SHORTLIST])
            raw[best] = self.booster.inplace_predict(matrix[best])
        if self.scale:
            # The small slope keeps the order beyond the last point.
            return (np.interp(raw, self.scale[0], self.scale[1]) + 1e-3 * raw).astype(np.float32)
        return np.maximum(raw, 1e-4) ** (1 / self.power)


def _telling_rows(scores: np.ndarray, settings: ModelSettings) -> np.ndarray:
    """Of many runs, the fast ones and a sample of the slow, which says as much in less time."""
    share = max(0.15, settings.plenty_of_rows / len(scores))
    return np.flatnonzero(np.random.default_rng(0).random(len(scores)) < share + scores**3)


def _squared_error(
    scores: np.ndarray, weights: np.ndarray, problem: np.ndarray, settings: ModelSettings
) -> Callable[[np.ndarray, Any], tuple[np.ndarray, np.ndarray]]:
    """Mostly blind to an error that a whole problem shares, since that changes no order."""
    # Fast runs count most, and failures more than slow runs.
    weights = weights * (settings.base_weight + scores**3 + settings.failure_weight * (scores == 0))
    labels, totals = scores**Trees.power, np.bincount(problem, weights).clip(1e-9)

    def gradient(predicted: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        errors = predicted - labels
        shared = np.bincount(problem, weights * errors) / totals
        shared -= np.average(shared, weights=totals)
        return weights * (errors - settings.forgiven * shared[problem]), weights

    return gradient


def _parameters_for(rows: int) -> dict[str, Any]:
    rounds = int(np.clip(2.5 * math.sqrt(rows), 40, 400))
    return {
        "rounds": rounds,
        "eta": max(0.05, 8 / rounds),
        "max_depth": int(np.clip(1.3 * math.log2(rows + 1) - 9.4, 3, 10)),
        "colsample_bytree": 0.5,
        "colsample_bynode": 0.5,
        "min_child_weight": 0.3 if rows < 1000 else 2,
        "max_bin": 64,
        "base_score": 0.5,  # XGBoost's releases store an estimated one in different ways
        "nthread": 0 if rows >= _THREADED_ROWS else 1,
        "seed": 0,
    }


def _varies(values: np.ndarray) -> bool:
    missing = np.isnan(values)
    return not missing.all() and bool(missing.any() or values.min() < values.max())


def _scale(raw: np.ndarray, scores: np.ndarray) -> list[list[float]]:
    groups = np.array_split(np.argsort(raw, kind="stable"), min(_SCALE_POINTS, len(raw)))
    means = np.array([[raw[group].mean(), scores[group].mean()] for group in groups], float)
    return np.maximum.accumulate(means).T.tolist()
