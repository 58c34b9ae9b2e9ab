"""The pretrained stage for GPUs: a formula, trees that correct it, and trees for failure."""

import collections
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core.columns import distinct_rows
from ..features import Features
from ..features.formula import Costs, estimate, limits_of
from ..features.structural import FAILURE_TRENDS, TRENDS, structural_features
from ..features.usage import MOST_THREADS, RESOURCES, ResourceUsage, usage_of
from ..structure import Structure
from ..targets import Machine, machine_of
from .compilers import CHANCES, SHIPPED, CompilerModel
from .dataset import Dataset
from .losses import Loss, listwise, side_by_side, squared_error
from .novelty import traits_seen
from .prediction import Reading
from .settings import DEFAULTS, ModelSettings
from .trees import Trees
from .weighing import groups_of, some_of_each, weights_of

_SLOWEST = 1e-4  # squared score
_HOPELESS = 0.2  # the formula's score below which the trees are not asked, to save their time
# The share of its score that a config loses, if it is sure to have this trouble with its build.
_COSTS_OF_CHANCES = {"failure": 0.95, "slowness": 0.5, "heavy_spill": 0.7}
_TILE = ("matrix_rows", "matrix_columns", "matrix_depth", "largest_load_bytes", "blocks")
_LOOK = ("threads", "stages", "resident", "waves", "narrow_share")
_BOOSTING = {"base_score": 0, "max_bin": 128, "colsample_bynode": 0.25, "subsample": 0.8}
_FOR_FAILURES = {"rounds": 40, "max_depth": 4, "eta": 0.3, "base_score": 0.1, "max_bin": 128}


@dataclass(frozen=True)
class Forecast:
    """Each array has a value for each config."""

    scores: np.ndarray  # if it works
    chances: np.ndarray  # that it does
    features: Features
    reading: Reading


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

    @classmethod
    def fit(
        cls, data: Dataset, start: "GpuModel | None" = None, settings: ModelSettings = DEFAULTS
    ) -> "GpuModel | None":
        """Adds trees to `start`, or else fits everything. None if no runs can teach it."""
        is_gpu = np.array([problem.target.kind != "cpu" for problem in data.problems], bool)
        data = data.take(data.described[(is_gpu[data.problem] * data.weight)[data.described] > 0])
        # How one kernel's speed follows its geometry alone is no guide to another's.
        if not len(data := data.passing()) or not (is_read(data) * data.scores).any():
            return None
        rng, weights = np.random.default_rng(0), weights_of(data, settings)
        costs = start.costs if start else _fitted_costs(data, weights, settings)
        compiler = start.compiler if start else SHIPPED
        (features, beside), scores = _features(data, costs, compiler), data.scores
        is_listed = ~data.has_times[data.problem]
        failures = start.failures if start else _failures(data, features, weights, settings)
        chances = _chances(failures, compiler, data.structure, features, beside)
        earlier = start.forecast(data).scores if start else features["speed"].clip(max=1)
        # Only winners that the trees could bring to the top can teach them.
        is_rival = is_listed & is_read(data) & (features["speed"] > _HOPELESS) & (chances > 0.1)
        is_rival &= (np.bincount(data.problem, is_rival & data.is_best) > 0)[data.problem]
        is_timed = ~is_listed & is_read(data) & ((scores > 0) | bool(start))

        def drawn(share: float) -> tuple[np.ndarray, Loss]:
            """One fit's rows. Slow runs are thinned, unless the stage before took them for fast."""
            is_kept = rng.random(len(data)) < 0.25 + 2 * np.maximum(scores, earlier) ** 2
            timed = some_of_each(data, is_kept & is_timed, settings.sweep_rows, rng)
            lists = np.flatnonzero(
                is_rival & (rng.random(len(data.problems)) < share)[data.problem]
            )
            counts = np.bincount(data.problem[np.r_[timed, lists]], minlength=len(data.problems))
            timed, lists = (rows[counts[data.problem[rows]] > 1] for rows in (timed, lists))
            of_rows = weights * ((counts - 1) / 15).clip(0, 1)[data.problem]
            by_time = squared_error(data, timed, of_rows, settings, earlier)
            by_winner = listwise(data, lists, of_rows / share, settings, earlier, chances)
            return np.r_[timed, lists], side_by_side(by_time, len(timed), by_winner)

        share = min(1, settings.listed_rows / max(1, is_rival.sum()))
        fits = [drawn(share) for _ in range(1 if start else settings.gpu_fits)]
        if not (fits := [(rows, loss) for rows, loss in fits if len(rows)]):
            return None
        how = _BOOSTING | {"eta": settings.gpu_rate, "min_child_weight": settings.gpu_leaf}
        how |= {"rounds": settings.gpu_rounds, "max_depth": settings.gpu_depth}
        if start:
            how |= {"rounds": settings.added_rounds, "max_depth": settings.added_depth}
            how |= {"eta": settings.added_rate, "min_child_weight": settings.added_leaf}
        trees = Trees.averaged(features, fits, how, TRENDS)
        seen = traits_seen(data.take(np.flatnonzero(is_read(data))))
        if not start:
            return cls(costs, trees, failures, compiler=compiler, seen=seen)
        kinds = tuple(np.unique(kind_of(data.structure)[fits[0][0]]).tolist())
        seen = seen if start.seen is None else np.unique(np.r_[start.seen, seen], axis=0)
        return dataclasses.replace(start, added=trees, kinds=kinds, seen=seen)

    def forecast(self, data: Dataset) -> Forecast:
        """Every row must have a structure. Scores are against the best row of each problem."""
        (features, beside), rows = _features(data, self.costs, self.compiler), len(data)
        speed = features["speed"].clip(max=1)
        squared, is_hopeful = speed**2, speed > _HOPELESS
        squared[is_hopeful] += self.trees.output(features, rows, np.flatnonzero(is_hopeful))
        if self.added and (is_known := np.isin(kind_of(data.structure), self.kinds)).any():
            squared = squared.clip(0)
            squared[is_known] += self.added.output(features, rows, np.flatnonzero(is_known))
        # The formula keeps the order among those that the trees give up on.
        scores = np.sqrt(np.maximum(squared, _SLOWEST * speed))
        chances = _chances(self.failures, self.compiler, data.structure, features, beside)
        seconds = beside["seconds"] * features["speed"] / scores.clip(0.1)
        resources = {name: beside[name] for name in RESOURCES}
        alike = _looks(data.structure, features)
        reading = Reading(seconds, beside["limited_by"], resources, *alike)
        return Forecast(scores, chances, features, reading)


def is_read(data: Dataset) -> np.ndarray:
    """For each row that has a structure, whether its code was read, and not just its launch."""
    return ~np.isnan(data.structure.get("likely_steps", np.empty(0)))


def is_impossible(structure: Structure, machine: Machine) -> np.ndarray:
    is_too_large = structure["threads"] > MOST_THREADS
    is_too_large |= structure["shared_bytes"] > machine.shared_bytes
    return is_too_large | (structure["is_refused"] > 0)


def kind_of(structure: Structure) -> np.ndarray:
    """A number that tells matmul, attention, reductions and elementwise kernels apart."""
    reduces = structure["step_reductions"] + structure["once_reductions"] > 0
    return 2 * np.nan_to_num(structure["matrix_products"]).clip(max=2).astype(int) + reduces


def _failures(
    data: Dataset, features: Features, weights: np.ndarray, settings: ModelSettings
) -> Trees:
    """A config that lost, with no time, may or may not have run."""
    rng, known = np.random.default_rng(0), {name: features[name] for name in FAILURE_TRENDS}
    rows = some_of_each(data, ~data.is_bound, settings.sweep_rows // 4, rng)
    return Trees.fit(known, data, rows, weights, _FOR_FAILURES, "failure", trends=FAILURE_TRENDS)


def _chances(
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


def _features(
    data: Dataset, costs: Costs, compiler: CompilerModel | None
) -> tuple[Features, Features]:
    """The trees' features, and what else the formula and the model of the compiler have found."""

    def extract(structure: Structure, machine: Machine) -> Features:
        predicted = compiler.predict(structure, machine) if compiler else None
        found = estimate(usage := usage_of(structure, machine, predicted), costs)
        more = dict.fromkeys(CHANCES, np.zeros(len(found.seconds))) | (predicted or {})
        more |= {"threads": usage.threads, "shared_bytes": usage.shared_bytes}
        more |= {"registers": found.allotted_registers, "stack_bytes": found.stack_bytes}
        more |= {"seconds": found.seconds, "limited_by": limits_of(usage)}
        more |= {"is_possible": ~is_impossible(structure, machine), "fits": found.fits}
        more |= {"products": usage.blocks * usage.matrix_flops}
        more |= {"traffic": usage.blocks * usage.loaded_bytes}
        features = structural_features(structure, machine, usage, found)
        return features | {f"beside {name}": values for name, values in more.items()}

    features = _by_target(data, extract)
    beside = [name for name in features if name.startswith("beside ")]
    found = {name.removeprefix("beside "): features.pop(name) for name in beside}
    fits = found["fits"] | ~np.logical_or.reduceat(found["fits"], data.starts[:-1])[data.problem]
    best = np.minimum.reduceat(np.where(fits, found["seconds"], np.inf), data.starts[:-1])
    features["speed"] = (best[data.problem] / found["seconds"]).astype(np.float32)

    # A mask that depends on data hides its padding, but another config's smaller total shows it.
    for name in "products", "traffic":
        amounts = np.where(found[name] > 0, found[name], np.nan)
        least = np.fmin.reduceat(amounts, data.starts[:-1])[data.problem]
        features[f"lean_{name}"] = (least / amounts).astype(np.float32)
    return features, found


def _looks(structure: Structure, features: Features) -> list[np.ndarray]:
    """Each config's `tile` and `look`, as a `Reading` has them."""
    tile = [structure[name] for name in _TILE]
    return [distinct_rows(some)[1] for some in (tile, tile + [features[n] for n in _LOOK])]


def _by_target(data: Dataset, extract: Callable[[Structure, Machine], Features]) -> Features:
    targets = list(dict.fromkeys(problem.target for problem in data.problems))
    target = np.array([targets.index(problem.target) for problem in data.problems])[data.problem]
    found: Features = {}
    for number, machine in enumerate(map(machine_of, targets)):
        rows = np.flatnonzero(target == number) if len(targets) > 1 else slice(None)
        own = {name: values[rows] for name, values in data.structure.items()}
        for name, values in extract(own, machine).items():
            if name not in found:
                found[name] = np.empty(len(data), values.dtype)
            found[name][rows] = values
    return found


def _fitted_costs(data: Dataset, weights: np.ndarray, settings: ModelSettings) -> Costs:
    """By least squares on the logarithms, mostly blind to an error that a whole problem shares."""
    from scipy.optimize import least_squares

    rng, group = np.random.default_rng(0), groups_of(data)
    is_usable = (data.scores > 0.1) & np.isfinite(data.seconds) & is_read(data)
    by_group = collections.defaultdict(list)
    for problem in rng.permutation(np.flatnonzero(np.bincount(data.problem, is_usable) >= 6)):
        by_group[group[problem]].append(problem)
    taken = [at for own in by_group.values() for at in own[: settings.usual_problems // 2]]
    if not len(rows := some_of_each(data, is_usable & np.isin(data.problem, taken), 40, rng)):
        return Costs()
    weight, data = ((0.2 + data.scores) * weights.clip(max=1))[rows], data.take(rows)
    usage = ResourceUsage(
        **_by_target(
            data, lambda s, machine: vars(usage_of(s, machine, SHIPPED.predict(s, machine)))
        )
    )
    start, totals = np.array(dataclasses.astuple(Costs())), np.bincount(data.problem, weight)

    def residuals(logs: np.ndarray) -> np.ndarray:
        errors = np.log(estimate(usage, Costs(*start * np.exp(logs))).seconds / data.seconds)
        shared = np.bincount(data.problem, weight * errors) / totals
        errors -= settings.forgiven * shared[data.problem]
        return np.r_[np.sqrt(weight) * np.tanh(1.5 * errors) / 1.5, 2 * logs]

    def slopes(logs: np.ndarray) -> np.ndarray:
        """Over a wide step, since the formula has stairs."""
        here, steps = residuals(logs), 0.05 * np.eye(len(logs))
        return np.array([(residuals(logs + step) - here) / 0.05 for step in steps]).T

    found = least_squares(residuals, np.zeros(len(start)), slopes, max_nfev=25)
    return Costs(*(float(f"{cost:.4g}") for cost in start * np.exp(found.x)))
