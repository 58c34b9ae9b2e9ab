"""What the runs of one kernel say about a new problem: trees over all, and the nearest ones."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..columns import Table
from ..features import Extractor, Recipe, Rows
from ..store import Problem
from .belief import Belief
from .history import History
from .neighbours import Neighbour
from .trees import Examples, Trees

T = TypeVar("T")
_NEIGHBOURS = 8
_TREE_WEIGHT = 0.1  # for each problem; a neighbour's is 6 if it is the very same problem
_MOST_TRUST = 50.0
_SAME_PROBLEM = 1.5  # times the trees' weight, at least
_LEAST_ERROR = 0.04
_ERROR_OF_NO_RUNS = 0.15


@dataclass(frozen=True)
class Prior:
    recipe: Recipe
    trees: Trees
    history: History
    recent: History | None = None  # problems that were measured after the trees were fitted

    @classmethod
    def fit(
        cls,
        history: History,
        tiles: Mapping[str, str] | None = None,
        extractors: Sequence[Extractor] = (),
        objective: str = "regression",
    ) -> "Prior":
        recipe = Recipe.infer(history.rows, tiles or {}, history.surprise).anchored(history.configs)
        features = recipe.features(history.rows, extractors)
        examples = Examples(features, history.scores, history.weight_to_learn, history.problem)
        return cls(recipe, Trees.fit(examples, objective), history)

    def with_recent(self, recent: History) -> "Prior":
        return dataclasses.replace(self, recent=recent)

    def overlap(self, candidates: Table) -> float:
        """The share of the candidates' varied parameters that the runs have too."""
        known = set(map(_folded, self.history.configs.columns))
        varied = [name for name, column in candidates.columns.items() if column.varies]
        return sum(_folded(name) in known for name in varied) / max(len(varied), 1)

    def belief(
        self, candidates: Table, problem: Problem, extractors: Sequence[Extractor] = ()
    ) -> Belief:
        columns = _respelt(candidates.columns, self.history.configs.columns)
        table = Table(dict(sorted(columns.items())), candidates.rows)
        problem = dataclasses.replace(
            problem, shape=_respelt(problem.shape, self.history.dimensions)
        )
        rows = Rows(table, [problem.shape], [problem.target], np.zeros(1, int))
        predicted = self.trees.predict(self.recipe.features(rows, extractors), table.rows)

        neighbours = self._neighbours(problem) if self.overlap(table) >= 0.5 else []
        scores = np.array([one.scores_of(table) for one in neighbours], np.float32)
        scores = scores.reshape(len(neighbours), table.rows).T
        is_known = ~np.isnan(scores)
        # Trees see further the more problems they have had from this device.
        trust = min(
            _MOST_TRUST, _TREE_WEIGHT * (1 + self.history.neighbourhood.count_on(problem.target))
        )
        distances = np.array([one.distance for one in neighbours], np.float32)
        weights = (0.3 + distances) ** -1.5
        weights[distances == 0] = max(0.3**-1.5, _SAME_PROBLEM * trust)
        mean = (trust * predicted + np.nan_to_num(scores) @ weights) / (trust + is_known @ weights)
        scenarios = np.c_[np.where(is_known, scores, mean[:, None]), predicted]

        leaders = np.argsort(-mean)[: max(3, min(table.rows // 20, 200))]
        shares = np.r_[weights * is_known[leaders].mean(0), trust] / (trust + weights.sum())
        scatter = float(((scenarios[leaders] - mean[leaders, None]) ** 2).mean(0) @ shares)
        nearest = float(distances.min(initial=4))
        unknown = _ERROR_OF_NO_RUNS**2 / (1 + len(self.history) / 100)
        error = math.sqrt(_LEAST_ERROR**2 * (1 + nearest) + scatter + unknown)
        return Belief(mean, error, scenarios, shares, tried=self.history.values)

    def _neighbours(self, problem: Problem) -> list[Neighbour]:
        found: dict[str, Neighbour] = {}
        for history in filter(None, (self.history, self.recent)):
            for one in history.nearest(problem, _NEIGHBOURS):
                found[one.problem.key] = one
        return sorted(found.values(), key=lambda one: one.distance)[:_NEIGHBOURS]


def _folded(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def _respelt(named: Mapping[str, T], spellings: Iterable[str]) -> dict[str, T]:
    """`BLOCK_M` and `block_m` are one name, unless both are in use."""
    known = set(spellings)
    free = {_folded(name): name for name in sorted(known - set(named))}
    return {
        name if name in known else free.pop(_folded(name), name): value
        for name, value in named.items()
    }
