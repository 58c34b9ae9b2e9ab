"""The cost model, which searches, `train`, `CostModel` and `evaluate` all use.

    compiler -> formulas -> pretrained trees -> the user's runs on this GPU -> runs of this kernel

Each stage corrects the one before, and one with nothing to go on passes it through. A search
then corrects the result by its own trials, with a `Correction`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from ..core.columns import Table
from ..features import Extractor
from ..store import Problem
from ..targets import Target
from . import formulas, gpu_fitting
from .compilers import is_built
from .dataset import Dataset, folded
from .gpu import GpuModel, is_read
from .novelty import novelty_of
from .per_kernel import KernelModel, counts_of, weight_of
from .prediction import Prediction, Reading
from .residual import ResidualModel
from .settings import DEFAULTS, ModelSettings
from .trees import Trees

_ROWS_FOR_NOVELTY = 200


class Runs(Protocol):
    """A user's runs, of which only what a prediction needs is read or fitted."""

    def latest(self, target: Target, most: int) -> Dataset | None:
        """Some that have a structure, of any kernel, on this model of device."""

    def counts(self, kernel: str) -> Iterable[tuple[int, bool]]:
        """For each problem its number of runs, and whether they have a structure."""

    def kernel_model(self, kernel: str) -> KernelModel | None:
        """None if no two of its runs can be compared."""


@dataclass(frozen=True)
class Model:
    """It only predicts: a strategy chooses, and checks decide what is legal and right.

    `Model()` knows nothing. `files.DEFAULT` is the shipped model, which users start from.
    """

    kernels: Mapping[str, KernelModel] = field(default_factory=dict)
    gpu: GpuModel | None = None
    tile_trees: Trees | None = None  # only older model files have them
    card: Mapping[str, Any] = field(default_factory=dict)  # the data it saw, its held-out scores
    # Loads a shipped model by name. What this one lacks is taken from those.
    shipped: Callable[[str], "Model | None"] | None = None
    runs: Runs | None = None
    tiles: Mapping[str, str] = field(default_factory=dict)  # that the user has declared
    extractors: Sequence[Extractor] = ()
    settings: ModelSettings = DEFAULTS
    _latest_runs: dict[Target, Dataset | None] = field(default_factory=dict, init=False)
    _residuals: dict[Target, ResidualModel | None] = field(default_factory=dict, init=False)

    def fit(self, data: Dataset, kernels: Mapping[str, KernelModel] | None = None) -> "Model":
        """Learns thoroughly, into trees that can be saved. What it knew before is kept.

        `kernels` are the last stage's models, if the caller has fitted them or wants none.
        """
        if kernels is None:
            runs = RunsInMemory(data, self.tiles)
            kernels = {name: own for name in data.kernels if (own := runs.kernel_model(name))}
        gpu = gpu_fitting.fitted(data, self.pretrained, self.settings) or self.gpu
        return replace(self, kernels={**self.kernels, **kernels}, gpu=gpu)

    def update(self, runs: "Dataset | Runs") -> "Model":
        """Learns quickly from all of a user's runs so far, as each search does from the store."""
        is_data = isinstance(runs, Dataset)
        return replace(self, runs=RunsInMemory(runs, self.tiles) if is_data else runs)  # type: ignore[arg-type]

    def predict(self, candidates: Dataset) -> Prediction | None:
        """For the candidates of one problem. None if it knows nothing that applies to them."""
        [problem], table, settings = candidates.problems, candidates.configs, self.settings
        scores, reading = self.by_structure(candidates)
        is_trained = scores is not None and self._has_trees(problem) and any(is_read(candidates))
        stages = self._kernel_stages(problem, table, is_trained)
        found: Prediction | None
        if scores is not None and is_trained:
            found = Prediction.guessed(scores, self._deviation(candidates), is_read=True)
            weight = settings.structure_runs
        else:
            wants_guess, weight = self._wants_guess(problem, table), settings.guess_runs
            found = self._guess(candidates, scores) if wants_guess else None
        for model, runs in stages:
            own = replace(model, extractors=self.extractors).predict(table, problem)
            weight = runs + (weight if found else 0)
            found = found.towards(own, runs / weight) if found else own
        if found and scores is not None and not is_trained and self._has_trees(problem):
            # No runs make up for a block that cannot be launched.
            scenarios = found.scenarios * (scores > 0)[:, None]
            found = replace(found, mean=found.mean * (scores > 0), scenarios=scenarios)
        return found and replace(found, reading=reading)

    def wants_structure(self, problem: Problem, candidates: Table) -> bool:
        """Whether `predict` would use it. Extracting it takes time."""
        return self._has_trees(problem) or (
            candidates.rows > 2 and self._wants_guess(problem, candidates)
        )

    def by_structure(self, candidates: Dataset) -> tuple[np.ndarray | None, Reading | None]:
        """The scores by the stages before the last, or None if the structure tells them nothing.

        With them comes a `Reading`, if the pretrained stage for GPUs gave them.
        """
        [problem], structure = candidates.problems, candidates.structure
        if not len(rows := candidates.described):
            return None, None
        scores, reading = np.full(len(candidates), np.nan, np.float32), None
        if not (gpu := self._has_trees(problem) and self.pretrained):
            scores[rows] = formulas.by_roofline(structure, problem.target)
        elif not is_read(candidates).any():
            scores[rows] = formulas.by_geometry(structure, problem.target)
        else:
            scores[rows[structure["is_refused"] > 0]] = 0
            read = candidates.take(rows := rows[is_read(candidates)])
            forecast = self._with_users_builds(gpu, read).forecast(read)
            residual = self._residual(gpu, problem.target)
            factors = residual.factors(read, forecast) if residual else 1
            scores[rows] = forecast.scores * forecast.chances * factors
            reading = forecast.reading.spread(rows, len(candidates))
        is_telling = (scores > 0).any()
        return formulas.completed(candidates.configs, scores) if is_telling else None, reading

    @property
    def pretrained(self) -> GpuModel | None:
        """Its own stage for GPUs, or else the shipped one."""
        shipped = None if self.gpu or not self.shipped else self.shipped("gpu")
        return shipped.gpu if shipped else self.gpu

    def of_kernel(self, problem: Problem, candidates: Table) -> KernelModel | None:
        """Its fitted kernel of that name; or else the only one that has the same parameters.

        Without the shipped model to fall back on, one with further parameters will do.
        """
        own = self.kernels.get(problem.kernel)
        if own and own.overlap(candidates):
            return own
        fitting = [model for model in self.kernels.values() if model.overlap(candidates) == 1]
        if fitting and self.shipped:
            if self._bundled(problem, candidates):
                return None
            fitting = [
                model for model in fitting if model.history.varied <= folded(candidates.columns)
            ]
        return fitting[0] if len(fitting) == 1 else None

    def _bundled(self, problem: Problem, candidates: Table) -> KernelModel | None:
        """A user's kernel may share a bundled one's name. And a CPU says little about a GPU."""
        file = self.shipped(problem.kernel) if self.shipped else None
        if not file or not (bundled := file.kernels.get(problem.kernel)):
            return None
        kinds = {known.target.kind for known in bundled.history.problems}
        is_alike = bundled.history.configs.columns.keys() == candidates.columns.keys()
        return bundled if is_alike and problem.target.kind in (None, *kinds) else None

    def _deviation(self, candidates: Dataset) -> float:
        """Of the pretrained stage. The search's boldness and its headroom follow from it."""
        assert self.pretrained
        rows = candidates.described[is_read(candidates)]
        read = candidates.take(rows[:: 1 + len(rows) // _ROWS_FOR_NOVELTY])
        least, most = self.settings.deviation_of_a_reading, self.settings.deviation_of_a_novelty
        return least + (most - least) * novelty_of(read, self.pretrained.seen)

    def _has_trees(self, problem: Problem) -> bool:
        return problem.target.kind != "cpu" and self.pretrained is not None

    def _latest(self, target: Target) -> Dataset | None:
        """The user's latest runs on this model of GPU whose code was read."""
        if self.runs and target not in self._latest_runs:
            runs = self.runs.latest(target, self.settings.latest_runs)
            self._latest_runs[target] = runs and runs.take(runs.described[is_read(runs)])
        return self._latest_runs.get(target)

    def _with_users_builds(self, gpu: GpuModel, candidates: Dataset) -> GpuModel:
        """Its model of the compiler, corrected by the built candidates and the stored builds."""
        [problem] = candidates.problems
        sources = filter(None, (candidates, self._latest(problem.target)))
        built = [one.take(np.flatnonzero(is_built(one.structure))) for one in sources]
        if not gpu.compiler or not (built := list(filter(None, built))):
            return gpu
        builds = {
            n: np.concatenate([one.structure[n] for one in built]) for n in built[0].structure
        }
        is_own = [one.problems[at].kernel == problem.kernel for one in built for at in one.problem]
        return replace(gpu, compiler=gpu.compiler.corrected_by(builds, np.array(is_own)))

    def _residual(self, gpu: GpuModel, target: Target) -> ResidualModel | None:
        if target not in self._residuals and self.runs:
            runs = (runs := self._latest(target)) and runs.timed()
            self._residuals[target] = ResidualModel(gpu, runs, self.settings) if runs else None
        return self._residuals.get(target)

    def _guess(self, candidates: Dataset, scores: np.ndarray | None) -> Prediction | None:
        """By formulas alone: from the tile parameters, corrected by any `scores` from structure."""
        settings, mean = self.settings, None
        if self.shipped or self.tile_trees:
            mean = formulas.by_tiles(candidates, self.tiles, self.tile_trees)
        if scores is not None and scores.min() < scores.max():
            before = 1 if mean is None else mean
            if not self._has_trees(candidates.problems[0]):
                mean = (1 - settings.roofline_trust) * before + settings.roofline_trust * scores
            elif scores.min() < settings.telling_geometry:
                mean = before * scores
        return None if mean is None else Prediction.guessed(mean, settings.deviation_of_a_guess)

    def _wants_guess(self, problem: Problem, candidates: Table) -> bool:
        """Until the kernel's runs outgrow it. A model that stands alone trusts any runs."""
        if not self.shipped and self.of_kernel(problem, candidates):
            return False
        runs = sum(len(model.history) for model, _ in self._kernel_stages(problem, candidates))
        return runs < self.settings.outgrown * self.settings.guess_runs

    def _kernel_stages(
        self, problem: Problem, candidates: Table, is_trained: bool = False
    ) -> list[tuple[KernelModel, float]]:
        """The shipped and the user's model of this kernel, each with the runs that it counts as."""
        settings, name = self.settings, problem.kernel
        own = self.of_kernel(problem, candidates)
        weight = own.weight if own else 0
        if not own and self.runs:
            weight = weight_of(self.runs.counts(name), settings) if is_trained else 0
            own = self.runs.kernel_model(name) if weight or not is_trained else None
        if own and not is_trained:
            weight = len(own.history)
        stages = [(own, weight)] if own and weight and own.overlap(candidates) else []
        is_early = not stages or weight < settings.outgrown * settings.shipped_runs
        if is_early and (bundled := self._bundled(problem, candidates)):
            stages.insert(0, (replace(bundled, is_own=False), settings.shipped_runs))
        return stages


class RunsInMemory:
    """`Runs` from a dataset. `recipe` has further arguments of `KernelModel.fit`."""

    def __init__(self, data: Dataset, tiles: Mapping[str, str], **recipe: Any) -> None:
        self._data, self._tiles, self._recipe = data, tiles, recipe
        self._fitted: dict[str, KernelModel] = {}

    def latest(self, target: Target, most: int) -> Dataset:
        """A dataset keeps no dates, so whole problems are taken in the order of their hashes."""
        data = self._data.where(lambda problem: problem.target.model == target.model)
        keys = np.array([problem.key for problem in data.problems])[data.problem[data.described]]
        return data.take(np.sort(data.described[np.argsort(keys, kind="stable")[:most]]))

    def counts(self, kernel: str) -> Iterable[tuple[int, bool]]:
        return counts_of(self._data.kernels[kernel]) if kernel in self._data.kernels else ()

    def kernel_model(self, kernel: str) -> KernelModel | None:
        own = self._data.kernels.get(kernel)
        if own and own.is_instructive and kernel not in self._fitted:
            self._fitted[kernel] = KernelModel.fit(own, self._tiles, **self._recipe)
        return self._fitted.get(kernel)
