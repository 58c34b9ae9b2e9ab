"""A prior for a kernel that has no runs, from how tiles met problem and device in other kernels."""

from collections.abc import Iterable, Mapping

import numpy as np

from ..columns import Table
from ..features import Features, Recipe, Rows, physics
from ..store import Problem
from .belief import Belief
from .history import History
from .trees import Examples, Trees

_MOST_ROWS = 20_000  # of one kernel


def fit_generic(histories: Iterable[History], tiles: Mapping[str, str]) -> Trees | None:
    """Every kernel counts the same. None if no parameter of any is known to tile a dimension."""
    parts: list[tuple[Features, np.ndarray, np.ndarray, np.ndarray]] = []
    for whole in histories:
        history = whole.sample(_MOST_ROWS)
        recipe = Recipe.infer(history.rows, tiles, history.surprise)
        if features := recipe.generic_features(history.rows):
            weights = history.weight_to_learn
            kept = {n: np.broadcast_to(v, len(history)) for n, v in features.items()}
            problem = history.problem + sum(len(part[1]) for part in parts)
            parts.append((kept, history.scores, weights / max(weights.sum(), 1e-9), problem))
    if not parts:
        return None
    joined: Features = {
        name: np.concatenate([f.get(name, np.full(len(s), np.nan)) for f, s, *_ in parts])
        for name in sorted({name for features, *_ in parts for name in features})
    }
    scores, weights, problem = (np.concatenate([part[i] for part in parts]) for i in (1, 2, 3))
    examples = Examples(joined, scores, weights / weights.mean(), problem)
    # Shallow and constrained, or they would learn to recognise the kernels.
    settings = {"max_depth": 3, "rounds": 80, "eta": 0.06, "min_child_weight": len(scores) / 2000}
    return Trees.fit(examples, "regression", trends=physics.TRENDS, **settings)


def tiled(candidates: Table, problem: Problem, tiles: Mapping[str, str]) -> bool:
    """Whether generic trees would apply, which can be told without loading XGBoost."""
    rows = Rows(candidates, [problem.shape], [problem.target], np.zeros(1, int))
    return bool(Recipe.infer(rows, tiles).tiles)


def generic_belief(
    trees: Trees | None, candidates: Table, problem: Problem, tiles: Mapping[str, str]
) -> Belief | None:
    if not trees:
        return None
    rows = Rows(candidates, [problem.shape], [problem.target], np.zeros(1, int))
    features = Recipe.infer(rows, tiles).generic_features(rows)
    if not features:
        return None
    predicted = trees.predict(features, candidates.rows)
    # On kernels that the trees have not seen, the plain estimate is about as good, and smoother.
    mean = predicted / predicted.max() + np.nan_to_num(features["estimate"])
    return Belief.guessed(mean) if mean.min() < mean.max() else None
