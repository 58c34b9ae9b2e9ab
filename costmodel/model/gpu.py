"""The pretrained stage for GPUs: a formula, trees that correct it, and trees for failure."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ..core.columns import distinct_rows
from ..features import Features
from ..features.formula import Costs
from ..features.usage import RESOURCES
from ..structure import Structure
from .compilers import CompilerModel
from .dataset import Dataset
from .gpu_features import features_of
from .novelty import need_of_winners
from .prediction import Reading
from .trees import Trees

HOPELESS = 0.2  # the formula's score below which the trees are not asked, to save their time
_SLOWEST = 1e-4  # squared score
# Orders of a grid look nearly alike to the trees. One in which a block shares no tile with the next
# is a little slower, as when fused experts are grouped across experts.
_LITTLE_SHARED, _COST_OF_APART = 0.02, 0.02
# The share of its score that a config loses, if it is sure to have this trouble with its build.
_COSTS_OF_CHANCES = {"failure": 0.95, "slowness": 0.5, "heavy_spill": 0.7}
_TILE = ("matrix_rows", "matrix_columns", "matrix_depth", "largest_load_bytes", "blocks")
_LOOK = ("threads", "stages", "resident", "waves", "narrow_share")


@dataclass(frozen=True)
class Forecast:
    """Each array has a value for each config."""

    scores: np.ndarray  # if it works
    chances: np.ndarray  # that it does
    features: Features
    reading: Reading


@dataclass(frozen=True)
class WinnersTrees:
    """Trees that learned from winners as well as from times.

    Winners are noisy, so these stand back where a kernel is like one that was timed.
    """

    trees: Trees
    seen: np.ndarray = dataclasses.field(compare=False)  # by them, and so not by a user's fit


@dataclass(frozen=True)
class GpuModel:
    """It sees structure and the target's properties, and no name."""

    costs: Costs
    trees: Trees  # their sum is added to the formula's squared score
    failures: Trees
    # A user's fit adds trees. They speak only on the kinds of kernel that they were fitted to.
    added: Trees | None = None
    kinds: tuple[int, ...] = ()
    # Older model files have none, since their trees were fitted to rules of thumb.
    compiler: CompilerModel | None = None
    # The kinds of kernel and GPU that it learned from. Older model files do not say.
    seen: np.ndarray | None = dataclasses.field(default=None, compare=False)
    winners: WinnersTrees | None = None  # their sum takes the place of a share of `trees`'

    def forecast(self, data: Dataset) -> Forecast:
        """Every row must have a structure. Scores are against the best row of each problem."""
        features, beside = features_of(data, self.costs, self.compiler)
        is_apart = data.structure["neighbour_share"] < _LITTLE_SHARED
        scores = self.scores(data, features) * (1 - _COST_OF_APART * is_apart)
        chances = chances_of(self.failures, self.compiler, data.structure, features, beside)
        seconds = beside["seconds"] * features["speed"] / scores.clip(0.1)
        resources = {name: beside[name] for name in RESOURCES}
        alike = _looks(data.structure, features)
        reading = Reading(seconds, beside["limited_by"], resources, *alike)
        return Forecast(scores, chances, features, reading)

    def scores(self, data: Dataset, features: Features) -> np.ndarray:
        speed = features["speed"].clip(max=1)
        squared, share = speed**2, np.zeros(len(data))

        def add(trees: Trees, weights: np.ndarray) -> None:
            if len(rows := np.flatnonzero(weights)):
                squared[rows] += weights[rows] * trees.output(features, len(data), rows)

        if self.winners:
            share = need_of_winners(data, self.winners.seen)[data.problem]
            add(self.winners.trees, share * (speed > HOPELESS))
        add(self.trees, (1 - share) * (speed > HOPELESS))
        if self.added and (is_known := np.isin(kind_of(data.structure), self.kinds)).any():
            squared.clip(0, out=squared)
            add(self.added, is_known)
        # The formula keeps the order among those that the trees give up on.
        return np.sqrt(np.maximum(squared, _SLOWEST * speed))


def is_read(data: Dataset) -> np.ndarray:
    """For each row that has a structure, whether its code was read, and not just its launch."""
    return ~np.isnan(data.structure.get("likely_steps", np.empty(0)))


def kind_of(structure: Structure) -> np.ndarray:
    """A number that tells matmul, attention, reductions and elementwise kernels apart."""
    reduces = structure["step_reductions"] + structure["once_reductions"] > 0
    return 2 * np.nan_to_num(structure["matrix_products"]).clip(max=2).astype(int) + reduces


def chances_of(
    failures: Trees,
    compiler: CompilerModel | None,
    structure: Structure,
    features: Features,
    beside: Features,
) -> np.ndarray:
    """The trees for failure learned from Triton. cuTile's compiler makes its kernels fit."""
    is_fitted = np.isnan(structure["stages"]) & bool(compiler)
    chances = (1 - failures.output(features, len(is_fitted)) * ~is_fitted) * beside["is_possible"]
    for name, cost in _COSTS_OF_CHANCES.items():
        chances = chances * (1 - cost * np.nan_to_num(beside[name]))
    return chances


def _looks(structure: Structure, features: Features) -> list[np.ndarray]:
    """Each config's `tile` and `look`, as a `Reading` has them."""
    tile = [structure[name] for name in _TILE]
    return [distinct_rows(some)[1] for some in (tile, tile + [features[n] for n in _LOOK])]
