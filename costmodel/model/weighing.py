"""How much each row counts in a fit across kernels, so that no large source drowns the others."""

import numpy as np

from .dataset import Dataset
from .settings import ModelSettings


def some_of_each(
    data: Dataset, is_usable: np.ndarray, most: int, rng: np.random.Generator
) -> np.ndarray:
    """At most so many of each problem's usable rows, drawn at random."""
    order = np.lexsort((rng.random(len(data)), ~is_usable, data.problem))
    return order[is_usable[order] & (np.arange(len(data)) - data.starts[data.problem] < most)]


def groups_of(data: Dataset) -> np.ndarray:
    """For each problem, a number for its family of kernels, its GPU and whether it has times."""
    pairs = [f"{data.family_of(problem)} {problem.target.model}" for problem in data.problems]
    return np.unique(2 * np.unique(pairs, return_inverse=True)[1] + data.has_times, False, True)[1]


def weights_of(data: Dataset, settings: ModelSettings) -> np.ndarray:
    """A kernel and GPU with few problems gets more for each. So does one that fails less."""
    group, sizes = groups_of(data), np.diff(data.starts)
    passed = np.bincount(group, np.bincount(data.problem, data.scores > 0) / sizes)
    rarity = np.sqrt(settings.usual_problems / np.bincount(group, sizes >= 20).clip(1)).clip(max=3)
    return data.weight * (passed / np.bincount(group) * rarity)[group[data.problem]]
