"""How unlike everything in a model's training a kernel on a GPU is."""

import numpy as np

from ..structure import Structure
from ..targets import Machine, machine_of
from .dataset import Dataset

UNKNOWN = 0.5  # the novelty for a model file that does not say what it has seen
# What a difference in each trait counts for: eleven of the kernel, the GPU's maker, six more of the
# GPU, and having only winners. A ranking carries over well among one maker's GPUs.
_WEIGHTS = np.array([*[1] * 11, 1, *[0.25] * 6, 3])
_TRAITS = len(_WEIGHTS)  # model files hold them in this order
_PRODUCTS, _REDUCES, _GATHERS = 0, 7, 10  # places among them
_STEP = 0.25  # to which traits are rounded, so that a model keeps few


def traits_seen(data: Dataset) -> np.ndarray:
    """A row for each distinct kind of kernel and GPU among these problems."""
    found = _traits(data)
    found[:, -1] = 0.5 * ~data.has_times  # winners tell the order, but not how much it matters
    return np.unique(_rounded(found), axis=0)


def as_traits(stored: list[list[float]]) -> np.ndarray:
    found = np.array(stored, float)
    if found.ndim == 2 and found.shape[1] == _TRAITS - 1:  # as in version 3 of model files
        found = np.insert(found, _GATHERS, 0, axis=1)
    if found.ndim != 2 or found.shape[1] != _TRAITS or not np.isfinite(found).all():
        raise ValueError(f"what it has seen is not a list of {_TRAITS} numbers each")
    return found


def novelty_of(candidates: Dataset, seen: np.ndarray | None) -> float:
    """From 0 for a kernel and GPU like those that were timed for it, towards 1."""
    if seen is None:
        return UNKNOWN
    return float(1 - np.exp(-_distances(seen, _traits(candidates)[0]).min()))


def need_of_winners(data: Dataset, seen: np.ndarray) -> np.ndarray:
    """For each problem, from 0 if it is like one that was timed, to 1 if winners are as near.

    Winners say nothing on another kind of kernel, as those of matmuls do on attention.
    """
    is_timed, needs = seen[:, -1] == 0, []
    distinct, place = np.unique(_rounded(_traits(data)), axis=0, return_inverse=True)
    for own in distinct:
        distances = _distances(seen[:, :-1], own[:-1])
        is_akin = np.abs(seen - own)[:, [_PRODUCTS, _REDUCES]].max(1) < 0.5
        timed = distances[is_timed & is_akin].min(initial=1e9)
        won = distances[~is_timed & is_akin].min(initial=np.inf)
        needs.append(min(1, timed / max(won, 1e-9)))
    return np.array(needs)[place]


def _distances(seen: np.ndarray, own: np.ndarray) -> np.ndarray:
    gaps = (np.abs(seen - own) - _STEP / 2).clip(0) * _WEIGHTS[: len(own)]
    return np.linalg.norm(gaps, axis=1)


def _rounded(traits: np.ndarray) -> np.ndarray:
    return (traits / _STEP).round() * _STEP


def _traits(data: Dataset) -> np.ndarray:
    """A row for each problem."""
    of_configs, sizes = _of_kernel(data.structure), np.diff(data.starts)
    kernels = np.add.reduceat(of_configs, data.starts[:-1]) / sizes[:, None]
    gpus = {target: _of_gpu(machine_of(target)) for target in {p.target for p in data.problems}}
    return np.c_[kernels, [gpus[problem.target] for problem in data.problems], 0 * sizes]


def _of_kernel(structure: Structure) -> np.ndarray:
    """What changes little from one of its configs to another."""

    def has(name: str) -> np.ndarray:
        return structure[name] > 0

    traits = [
        np.log2(1 + np.nan_to_num(structure["matrix_products"])) * 1.5,
        np.log2(np.nan_to_num(structure["matrix_item_bytes"], nan=2).clip(0.5)) / 2,
        np.log2(1 + np.nan_to_num(structure["code_operations"])) / 2,
        has("likely_steps"),
        has("step_other_flops"),
        has("scanned_bytes"),
        has("ahead_input_bytes"),
        has("once_reductions") | has("step_reductions"),
        has("once_atomics") | has("step_atomics"),
        np.isnan(structure["stages"]),  # which tells cuTile from Triton
        has("gathered_share"),
    ]
    return np.array(traits, float).T


def _of_gpu(machine: Machine) -> list[float]:
    rates = machine.matrix_flops / machine.bytes_per_s / 100, machine.cores / 100
    kind = 2 * (not machine.generation), machine.copies_ahead, 9 <= machine.generation < 12
    return [*kind, machine.tensor_bytes > 0, np.log2(machine.shared_bytes) / 2, *np.log2(rates) / 4]
