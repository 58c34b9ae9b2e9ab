"""The first stage: scores from formulas, for a kernel that no trained trees apply to."""

from collections.abc import Mapping

import numpy as np

from ..core.columns import Table
from ..features import Recipe, Rows, names, roofline
from ..features.formula import Costs, estimate
from ..features.usage import usage_of
from ..structure import Structure
from ..targets import Target, machine_of
from .dataset import Dataset
from .gpu_features import is_impossible
from .trees import Trees

_LEAST_SCORE = 0.02
_SWEEPS = 3
_UNSEEN = 0.9  # times its likely score, so that a config that was read wins a tie


def by_tiles(
    candidates: Dataset, tiles: Mapping[str, str], trees: Trees | None
) -> np.ndarray | None:
    """From how the tile parameters divide the shape. Older model files bring `trees` for that."""
    [problem] = candidates.problems
    rows = Rows(candidates.configs, [problem.shape], [problem.target], np.zeros(1, int))
    recipe = Recipe.infer(rows, tiles)
    # The formula gives a block one tile. Where threads have their own, it is worse than none.
    is_nested = len(set(recipe.tiles.values())) < len(recipe.tiles)
    if not trees and (is_nested or any(map(names.is_thread_count, recipe.tiles))):
        return None
    if not (features := recipe.generic_features(rows)):
        return None
    scores = np.nan_to_num(features["estimate"])
    if trees:
        predicted = trees.predict(features, len(candidates))
        scores = scores + predicted / predicted.max()
    return scores / scores.max() if scores.min() < scores.max() else None


def by_roofline(structure: Structure, target: Target) -> np.ndarray:
    """From what each config moves and computes. NaN where its code was not read."""
    if target.kind == "cpu":
        speed = 1 / np.where(structure["blocks"] == 0, np.inf, roofline.cycles(structure, target))
    else:
        found = estimate(usage_of(structure, machine_of(target)), Costs())
        speed = found.fits / found.seconds + 0 * structure["likely_steps"]
    return np.where(structure["is_refused"], 0, speed / np.nanmax(speed, initial=1e-30))


def by_geometry(structure: Structure, target: Target) -> np.ndarray:
    """Without the code, all that carries over between kernels is that idle hardware is slow."""
    machine = machine_of(target)
    busy = np.fmin(structure["blocks"] / machine.cores, 1)
    busy = busy * np.fmin(structure["threads"] / machine.warp_size, 1)
    return np.sqrt(busy / busy.max()) * ~is_impossible(structure, machine)


def completed(configs: Table, scores: np.ndarray) -> np.ndarray:
    """Fills in the scores that are NaN, as if each value of each parameter had a fixed effect."""
    known = np.flatnonzero(~np.isnan(scores))
    if len(known) == len(scores):
        return scores
    logs = np.log(scores[known].clip(_LEAST_SCORE))
    fitted = np.full(configs.rows, logs.mean())
    for column in [*configs.columns.values()] * _SWEEPS:
        codes, size = column.codes + 1, len(column.levels) + 1
        left = np.bincount(codes[known], logs - fitted[known], size)
        fitted += (left / (1 + np.bincount(codes[known], minlength=size)))[codes]
    likely = _UNSEEN * np.exp(fitted).clip(max=scores[known].max())
    return np.where(np.isnan(scores), likely, scores)
