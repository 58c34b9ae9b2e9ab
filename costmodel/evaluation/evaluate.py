"""One evaluation: fit on each fold's known runs, and search each problem that it holds out."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import joblib
import numpy as np

from ..model.files import ModelFile
from ..model.history import History
from ..model.per_kernel import KernelModel
from ..model.pretrained import PretrainedModel
from ..options import Options
from ..search import Ranker
from ..search.strategy import RandomSearch, Strategy
from ..space import candidates_of
from ..store import Problem, StoreAccess
from .replay import Portfolio, Recording, replay, with_noise
from .splits import Fold

OURS, RANDOM, FIXED = "costmodel", "random", "fixed list"
_RANDOM_SEARCHES = 4000  # in each fold
_TRIES_WORTH_A_PROCESS = 500
Curves = dict[str, np.ndarray]  # for each tuner, one row per search and one column per try


@dataclass(frozen=True)
class Protocol:
    """How the searches of an evaluation are run."""

    budget: int = 50
    seeds: int = 1
    batch: int = 1  # configs in each ask
    noise: float = 0.0
    history: str = "true"  # or "none", "backwards" or "shuffled"
    objective: str = "regression"
    tiles: Mapping[str, str] = field(default_factory=dict)
    model: ModelFile | None = None  # instead of one fitted to the fold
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
        fixed = Portfolio(known[fold.kernel], protocol.budget) if fold.kernel in known else None
        recordings = Recording.all_of(fold.tested)
        for recording, ours in zip(
            recordings, _search_all(recordings, model, protocol), strict=True
        ):
            draws = math.ceil(_RANDOM_SEARCHES / len(recordings))
            size, budget = recording.configs.rows, protocol.budget
            others: dict[str, list[Strategy]] = {
                RANDOM: [RandomSearch(size, budget, rng) for _ in range(draws)]
            }
            if fixed:
                others[FIXED] = [fixed.strategy_for(recording) for _ in range(protocol.seeds)]
            curves = {
                name: np.array([_curve(one, recording, protocol, rng) for one in strategies])
                for name, strategies in others.items()
            }
            yield recording.problem, {OURS: ours, **curves}


def _fitted(kernel: str, known: Mapping[str, History], protocol: Protocol) -> ModelFile:
    if kernel in known:
        return ModelFile(
            {kernel: KernelModel.fit(known[kernel], protocol.tiles, (), protocol.objective)}
        )
    return ModelFile(pretrained=PretrainedModel.fit(known.values(), protocol.tiles))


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


def _search_all(
    recordings: list[Recording], model: ModelFile, protocol: Protocol
) -> list[np.ndarray]:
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
    recordings: list[Recording], tasks: list[tuple[int, int]], model: ModelFile, protocol: Protocol
) -> dict[tuple[int, int], np.ndarray]:
    """The ranker sees no store, and no model but this one."""
    curves = {}
    for index, own in itertools.groupby(tasks, lambda task: task[0]):
        recording = recordings[index]
        candidates = candidates_of(recording.records(), None, None)
        assert candidates.table.rows == recording.configs.rows, "so both number them alike"
        for _, seed in own:
            options = Options(model=model, seed=seed)
            ranker = Ranker(candidates, recording.problem, options, StoreAccess(False))
            rng = np.random.default_rng([index, seed])
            curves[index, seed] = _curve(ranker.strategy, recording, protocol, rng)
    return curves


def _curve(
    strategy: Strategy, recording: Recording, protocol: Protocol, rng: np.random.Generator
) -> np.ndarray:
    measured = with_noise(recording.seconds, protocol.noise, rng)
    order = replay(strategy, measured, protocol.budget, protocol.batch)
    return recording.curve(order, measured, protocol.budget)
