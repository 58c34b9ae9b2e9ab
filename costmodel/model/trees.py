"""Gradient-boosted trees that predict each config's speed as a fraction of the best."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..features import Features, as_matrix
from .dataset import Dataset
from .losses import POWER, Loss, squared_error
from .settings import DEFAULTS, ModelSettings

OBJECTIVES = ("regression", "ranking")
_THREADED_ROWS = 5_000  # below this, threads gain nothing and spin on while a kernel is timed
_SHORTLIST = 15_000
_ROUGH_TREES = 40
_SCALE_POINTS = 64
_RANKING = {"objective": "rank:ndcg", "ndcg_exp_gain": False, "min_child_weight": 0.1}
_RANKING |= {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 2}


@dataclass(frozen=True)
class Trees:
    """An XGBoost booster, with the names of its features."""

    schema: list[str]
    booster: Any
    # A ranking objective gives only an order. These points map its output to scores.
    scale: list[list[float]] | None = None

    @classmethod
    def fit(
        cls,
        features: Features,
        data: Dataset,
        rows: np.ndarray,
        weights: np.ndarray,
        parameters: Mapping[str, Any],
        objective: str = "regression",
        *,
        trends: Mapping[str, int] | None = None,
        settings: ModelSettings = DEFAULTS,
    ) -> "Trees":
        """Fits these rows of the data. The arrays have a value for each row of the data.

        Args:
            parameters: XGBoost's, and `rounds`.
            objective: One of `OBJECTIVES` for scores, or "failure" for the chance of failing.
            trends: The features with which the output can only rise (1) or fall (-1).
        """
        schema, scores = _schema(features), data.scores[rows]
        matrix, loss, labels = as_matrix(features, schema, len(data), rows), None, {}
        how = dict(parameters) | _constraints(trends, schema)
        if objective == "ranking":
            how, labels = how | _RANKING, {"label": scores**POWER, "qid": data.problem[rows]}
        elif objective == "failure":
            how["objective"] = "binary:logistic"
            labels = {"label": scores == 0, "weight": weights[rows]}
        else:
            loss = squared_error(data, rows, weights, settings)
        booster, scale = _boosted(matrix, how, loss, labels), None
        if objective == "ranking":
            step = max(1, len(rows) // 50_000)
            scale = _scale(booster.inplace_predict(matrix[::step]), scores[::step])
        return cls(schema, booster, scale)

    @classmethod
    def averaged(
        cls,
        features: Features,
        fits: Sequence[tuple[np.ndarray, Loss]],
        parameters: Mapping[str, Any],
        trends: Mapping[str, int],
    ) -> "Trees":
        """The mean of several fits, each to its own rows and loss, as one booster."""
        schema, booster, count = _schema(features), None, len(fits)
        how = dict(parameters) | _constraints(trends, schema) | {"eta": parameters["eta"] / count}
        for seed, (rows, loss) in enumerate(fits):
            matrix = as_matrix(features, schema, len(features[next(iter(features))]), rows)
            booster = _boosted(matrix, how | {"seed": seed}, _alone(loss, count), {}, booster)
        return cls(schema, _without_statistics(booster))

    def output(self, features: Features, rows: int, only: np.ndarray | None = None) -> np.ndarray:
        """XGBoost's own, for all rows or `only` some."""
        return self.booster.inplace_predict(as_matrix(features, self.schema, rows, only))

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
        return np.maximum(raw, 1e-4) ** (1 / POWER)


def _boosted(
    matrix: np.ndarray,
    parameters: Mapping[str, Any],
    loss: Loss | None,
    labels: Mapping[str, Any],
    booster: Any = None,
) -> Any:
    import xgboost

    how = {"seed": 0, "nthread": 0 if len(matrix) >= _THREADED_ROWS else 1, **parameters}
    same = {key: how[key] for key in ("max_bin", "nthread")}
    examples, rounds = xgboost.QuantileDMatrix(matrix, **labels, **same), how.pop("rounds")
    objective: Any = (lambda output, _: loss(output)) if loss else None
    booster = xgboost.train(how, examples, rounds, obj=objective, xgb_model=booster)
    booster.set_param({"nthread": 1})
    return booster


def _without_statistics(booster: Any) -> Any:
    """Its nodes' statistics are most of its file. Only `importances` needs any, and roughly."""
    content = json.loads(booster.save_raw("json"))
    for tree in content["learner"]["gradient_booster"]["model"]["trees"]:
        tree["loss_changes"] = [float(f"{gain:.1g}") for gain in tree["loss_changes"]]
        tree["sum_hessian"] = tree["base_weights"] = [0.0] * len(tree["loss_changes"])
    booster.load_model(bytearray(json.dumps(content).encode()))
    return booster


def _alone(loss: Loss, fits: int) -> Loss:
    """For one of so many fits in a booster: it sees its own trees alone, at their full size."""
    before: list[np.ndarray] = []

    def own(output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before[:] = before or [output.copy()]
        return loss(fits * (output - before[0]))

    return own


def _schema(features: Features) -> list[str]:
    return sorted(name for name, values in features.items() if _varies(values)) or ["nothing"]


def _constraints(trends: Mapping[str, int] | None, schema: list[str]) -> dict[str, Any]:
    return {"monotone_constraints": tuple(trends.get(n, 0) for n in schema)} if trends else {}


def _varies(values: np.ndarray) -> bool:
    missing = np.isnan(values)
    return not missing.all() and bool(missing.any() or values.min() < values.max())


def _scale(raw: np.ndarray, scores: np.ndarray) -> list[list[float]]:
    groups = np.array_split(np.argsort(raw, kind="stable"), min(_SCALE_POINTS, len(raw)))
    means = np.array([[raw[group].mean(), scores[group].mean()] for group in groups], float)
    return np.maximum.accumulate(means).T.tolist()
