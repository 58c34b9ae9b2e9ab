"""One evaluation: fit on each fold's known runs, and search each problem that it holds out."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import joblib
import numpy as np

from ..model.generic import fit_generic
from ..model.history import History
from ..model.model import Model
from ..model.prior import Prior
from ..store import Problem
from .replay import FixedList, Recording, searched, with_noise
from .splits import Fold

OURS, RANDOM, FIXED = "costmodel", "random", "fixed list"
_RANDOM_SEARCHES = 4000  # in each fold
_TRIES_WORTH_A_PROCESS = 500
Curves = dict[str, np.ndarray]  # for each tuner, one row per search and one column per try


@dataclass(frozen=True)
class Protocol:
    budget: int = 50
    seeds: int = 1
    batch: int = 1  # configs in each ask
    noise: float = 0.0
    history: str = "true"  # or "none", "backwards" or "shuffled"
    objective: str = "regression"
    tiles: Mapping[str, str] = field(default_factory=dict)
    model: Model | None = None  # instead of one fitted to the fold
    jobs: int = 1


def evaluate(folds: Iterable[Fold], protocol: Protocol) -> Iterator[tuple[Problem, Curves]]:
    for fold in folds:
        rng = np.random.default_rng(0)
        known = {
            name: _spoilt(history, protocol, rng)
            for name, history in fold.known.items()
            if history.is_instructive and protocol.history != "none"
        }
        model = protocol.model or _fitted(fold.kernel, known, protocol)
        fixed = FixedList(known[fold.kernel], protocol.budget) if fold.kernel in known else None
        recordings = Recording.all_of(fold.tested)
        for recording, ours in zip(
            recordings, _search_all(recordings, model, protocol), strict=True
        ):
            draws = math.ceil(_RANDOM_SEARCHES / len(recordings))
            orders = {RANDOM: _random_orders(recording, protocol.budget, draws, rng)}
            if fixed:
                orders[FIXED] = [fixed.order_for(recording)] * protocol.seeds
            others = {n: _curves(recording, o, protocol, rng) for n, o in orders.items()}
            yield recording.problem, {OURS: ours, **others}


def _fitted(kernel: str, known: Mapping[str, History], protocol: Protocol) -> Model:
    if kernel in known:
        return Model({kernel: Prior.fit(known[kernel], protocol.tiles, (), protocol.objective)})
    return Model(generic=fit_generic(known.values(), protocol.tiles))


def _spoilt(history: History, protocol: Protocol, rng: np.random.Generator) -> History:
    seconds = with_noise(history.seconds, protocol.noise, rng).copy()
    for index in range(len(history.problems)) if protocol.history != "true" else ():
        rows = history.rows_of(index)
        if protocol.history == "shuffled":
            seconds[rows] = rng.permutation(seconds[rows])
        else:
            passed = rows[np.argsort(seconds[rows])[: np.isfinite(seconds[rows]).sum()]]
            seconds[passed] = seconds[passed[::-1]]
    return dataclasses.replace(history, seconds=seconds)


def _search_all(recordings: list[Recording], model: Model, protocol: Protocol) -> list[np.ndarray]:
    tasks = [(index, seed) for index in range(len(recordings)) for seed in range(protocol.seeds)]
    jobs = max(1, min(protocol.jobs, len(tasks) * protocol.budget // _TRIES_WORTH_A_PROCESS))
    shares = [tasks[job::jobs] for job in range(jobs)]
    done = joblib.Parallel(jobs)(
        joblib.delayed(_search)(recordings, share, model, protocol) for share in shares
    )
    curves = {task: curve for share in done for task, curve in share.items()}
    return [
        np.array([curves[index, seed] for seed in range(protocol.seeds)])
        for index in range(len(recordings))
    ]


def _search(
    recordings: list[Recording], tasks: list[tuple[int, int]], model: Model, protocol: Protocol
) -> dict[tuple[int, int], np.ndarray]:
    curves, records, previous = {}, [], None
    for index, seed in tasks:
        recording = recordings[index]
        if index != previous:
            records, previous = recording.records(), index
        rng = np.random.default_rng([index, seed])
        measured = with_noise(recording.seconds, protocol.noise, rng)
        budget = protocol.budget
        order = searched(recording, records, measured, model, budget, seed, protocol.batch)
        curves[index, seed] = recording.curve(order, measured, budget)
    return curves


def _random_orders(
    recording: Recording, budget: int, draws: int, rng: np.random.Generator
) -> list[np.ndarray]:
    size = recording.configs.rows
    return [rng.choice(size, min(size, budget), replace=False) for _ in range(draws)]


def _curves(
    recording: Recording, orders: list[np.ndarray], protocol: Protocol, rng: np.random.Generator
) -> np.ndarray:
    measured = (with_noise(recording.seconds, protocol.noise, rng) for _ in orders)
    return np.array([recording.curve(o, next(measured), protocol.budget) for o in orders])
