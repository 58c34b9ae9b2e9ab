"""Gradient-boosted trees that predict each config's speed as a fraction of the best."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..features import Features, as_matrix

OBJECTIVES = ("regression", "ranking")
_POWER = 2  # of the label: errors among the fast configs matter most
_PLENTY = 10_000  # rows
_FORGIVEN = 0.9  # of the error that a whole problem shares
_THREADED_ROWS = 5_000  # below this, threads gain nothing and spin on while a kernel is timed
_SHORTLIST = 15_000
_ROUGH_TREES = 40
_SCALE_POINTS = 64


@dataclass(frozen=True)
class Examples:
    """Rows are grouped by problem."""

    features: Features
    scores: np.ndarray
    weights: np.ndarray
    problem: np.ndarray


@dataclass(frozen=True)
class Trees:
    schema: list[str]
    booster: Any
    # A ranking objective gives only an order. These points map its output to scores.
    scale: list[list[float]] | None = None

    @classmethod
    def fit(
        cls,
        examples: Examples,
        objective: str = "regression",
        *,
        trends: Mapping[str, int] | None = None,
        **settings: Any,
    ) -> "Trees":
        """`trends` names the features with which a score can only rise (1) or fall (-1)."""
        import xgboost

        schema = sorted(name for name, values in examples.features.items() if _varies(values))
        schema, rows = schema or ["nothing"], _telling_rows(examples.scores)
        settings = _settings_for(len(rows)) | settings
        if trends:
            settings["monotone_constraints"] = tuple(trends.get(name, 0) for name in schema)
        matrix = as_matrix(examples.features, schema, len(examples.scores), rows)
        scores, problem = examples.scores[rows], examples.problem[rows]
        loss, labels = None, {}
        if objective == "ranking":
            settings |= {"objective": "rank:ndcg", "ndcg_exp_gain": False, "min_child_weight": 0.1}
            settings |= {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 2}
            labels = {"label": scores**_POWER, "qid": problem}
        else:
            loss = _squared_error(scores, examples.weights[rows], problem)
        same = {key: settings[key] for key in ("max_bin", "nthread")}
        data, rounds = xgboost.QuantileDMatrix(matrix, **labels, **same), settings.pop("rounds")
        booster, scale = xgboost.train(settings, data, rounds, obj=loss), None
        if objective == "ranking":
            step = max(1, len(rows) // 50_000)
            scale = _scale(booster.inplace_predict(matrix[::step]), scores[::step])
        booster.set_param({"nthread": 1})
        return cls(schema, booster, scale)

    @property
    def objective(self) -> str:
        return "ranking" if self.scale else "regression"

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
        return np.maximum(raw, 1e-4) ** (1 / _POWER)


def _telling_rows(scores: np.ndarray) -> np.ndarray:
    """Of many runs, the fast ones and a sample of the slow, which says as much in less time."""
    share = max(0.15, _PLENTY / len(scores))
    return np.flatnonzero(np.random.default_rng(0).random(len(scores)) < share + scores**3)


def _squared_error(
    scores: np.ndarray, weights: np.ndarray, problem: np.ndarray
) -> Callable[[np.ndarray, Any], tuple[np.ndarray, np.ndarray]]:
    """Mostly blind to an error that a whole problem shares, since that changes no order."""
    # Fast runs count most, and failures more than slow runs.
    weights = weights * (0.1 + scores**3 + 0.4 * (scores == 0))
    labels, totals = scores**_POWER, np.bincount(problem, weights).clip(1e-9)

    def gradient(predicted: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        errors = predicted - labels
        shared = np.bincount(problem, weights * errors) / totals
        shared -= np.average(shared, weights=totals)
        return weights * (errors - _FORGIVEN * shared[problem]), weights

    return gradient


def _settings_for(rows: int) -> dict[str, Any]:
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
