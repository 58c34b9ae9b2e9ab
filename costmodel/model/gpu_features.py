"""What the trees for GPUs see of each config, and what the formula finds on the way."""

from collections.abc import Callable

import numpy as np

from ..features import Features
from ..features.formula import Costs, estimate, limits_of
from ..features.structural import structural_features
from ..features.usage import MOST_THREADS, usage_of
from ..structure import Structure
from ..targets import Machine, machine_of
from .compilers import CHANCES, CompilerModel
from .dataset import Dataset


def features_of(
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

    features = by_target(data, extract)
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


def is_impossible(structure: Structure, machine: Machine) -> np.ndarray:
    is_too_large = structure["threads"] > MOST_THREADS
    is_too_large |= structure["shared_bytes"] > machine.shared_bytes
    return is_too_large | (structure["is_refused"] > 0)


def by_target(data: Dataset, extract: Callable[[Structure, Machine], Features]) -> Features:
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
