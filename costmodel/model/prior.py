"""Gradient-boosted trees that predict each config's speed as a fraction of the best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..features import Extractor, Recipe, Rows, as_matrix
from .history import History


@dataclass(frozen=True)
class Prior:
    recipe: Recipe
    schema: list[str]
    booster: Any

    @classmethod
    def fit(
        cls, history: History, tiles: Mapping[str, str], extractors: Sequence[Extractor] = ()
    ) -> "Prior":
        import xgboost

        recipe = Recipe.infer(history.rows, tiles)
        features = recipe.features(history.rows, extractors)
        schema = sorted(features)
        data = xgboost.DMatrix(
            as_matrix(features, schema, len(history)), history.scores**2, weight=history.weight
        )
        settings = {"max_depth": 4, "eta": 0.15, "colsample_bynode": 0.5, "nthread": 1}
        return cls(recipe, schema, xgboost.train(settings, data, 60))

    def predict(self, rows: Rows, extractors: Sequence[Extractor] = ()) -> np.ndarray:
        features = self.recipe.features(rows, extractors)
        raw = self.booster.inplace_predict(as_matrix(features, self.schema, rows.configs.rows))
        return np.sqrt(raw.clip(1e-4))
