"""First picks for the kernels that serving engines tune, with no time told.

Each model is fitted as the shipped one is, without a family of kernels, some GPUs, or both. The
settings were chosen on Ada GPUs, on the low-bit matrix-vector kernels and on four of the 16 layers
in experts/, so those are left out.
"""

import argparse
import collections
import functools
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
from common import report

from costmodel.model import files
from costmodel.model.dataset import Dataset
from costmodel.training.evaluation.searches import rankers_for
from training.production.corpus import list_of
from training.production.folds import Work, is_on
from training.production.launches import default_in, space_of
from training.production.winners import Tuned, from_tables, near_best

TRIES = (1, 5, 10)
FAMILIES = ("experts", "block-scaled", "low-bit", "state-update")
GENERATIONS, GPUS = ("Blackwell", "MI300"), ("A100", "A40", "H20")
PROBLEMS = 25  # of a family on a GPU
SEEN_LAYERS = (16, 2, 1536, 768), (60, 4, 2048, 1408), (64, 6, 3584, 1536), (128, 8, 2048, 768)
GOALS, BEST_SHARE = (0.3, 0, 0.65), 0.03


class Case(NamedTuple):
    row: str
    family: str  # which is held out, if any
    gpus: str


def cases_of(tuned: Tuned) -> Iterator[Case]:
    yield Case(f"Family: {tuned.family}", tuned.family, "")
    for gpus in GENERATIONS:
        if is_on(tuned.target, gpus):
            yield Case(f"GPUs: {gpus}", "", gpus)
            yield Case(f"Both: {gpus}", tuned.family, gpus)


def by_scores(scores: np.ndarray, is_best: np.ndarray) -> list[float]:
    """The chance of a winner within so many tries, and its mean rank, if ties come in any order."""
    top = scores[is_best].max()
    ahead, tied, won = (scores > top).sum(), (scores == top).sum(), (scores[is_best] == top).sum()
    drawn = (min(max(k - ahead, 0), tied) for k in TRIES)
    hits = [1 - math.comb(tied - won, k) / math.comb(tied, k) for k in drawn]
    return [*hits, ahead + (tied + 1) / (won + 1)]


def picked(tuned: Tuned, models: Sequence[Path]) -> list[list[float]]:
    """For each model, whether the product's first picks hold a winner, and the winner's rank."""
    data, found = list_of(tuned, tuned.axes), []
    for path in models:
        [ranker] = rankers_for(data, files.cached(path), [0])
        won = [config in tuned.winners for config in ranker.ask(max(TRIES))]
        rank = by_scores(ranker.prediction.mean, data.is_best)[-1]
        found.append([*(any(won[:k]) for k in TRIES), rank])
    return found


class FixedList:
    """Configs in the order of how often they won elsewhere: for the same kernel, if it is known."""

    def __init__(self, known: Dataset) -> None:
        self._won = collections.defaultdict(list)
        for row in np.flatnonzero(known.is_best).tolist():
            self._won[known.problems[known.problem[row]].kernel].append(known.configs.record(row))
        self._counts = functools.cache(self._count)

    def scores(self, tuned: Tuned, space: list[dict]) -> np.ndarray:
        counts = self._counts(tuned.kernel, tuple(tuned.axes))
        return sum(
            np.array([own[tuple(config[name] for name in names)] for config in space])
            for names, own in counts.items()
        )

    def _count(self, kernel: str, parameters: tuple[str, ...]) -> dict[tuple, collections.Counter]:
        found = collections.defaultdict(collections.Counter)
        for name in [kernel] if kernel in self._won else self._won:
            for config in self._won[name]:
                shared = tuple(own for own in parameters if own in config)
                found[shared][tuple(map(config.get, shared))] += 1
        return found


def main(recorded: Path, folder: Path, model: Path | None) -> bool:
    work, tasks = Work(folder), []
    for tuned in from_tables(PROBLEMS):
        if tuned.family in FAMILIES and not is_on(tuned.target, "Ada"):
            tasks.append((tuned, list(cases_of(tuned))))
    for tuned in near_best(recorded / "experts"):
        if tuple(tuned.shape[name] for name in ("E", "topk", "H", "N")) not in SEEN_LAYERS:
            tasks.append((tuned, [Case(f"Within 1%: {tuned.target.name}", "", tuned.target.name)]))
    path_of = functools.cache(lambda case: model or work.model(case.family, case.gpus))
    jobs = [joblib.delayed(picked)(tuned, list(map(path_of, cases))) for tuned, cases in tasks]
    results = joblib.Parallel(-1, batch_size=25)(jobs)
    winners = work.corpus.take(np.flatnonzero(work.corpus.is_best))

    @functools.cache
    def fixed(case: Case) -> FixedList:
        is_held = work.split(case.family, case.gpus)
        return FixedList(winners.where(lambda problem: not is_held(problem)))

    rows = collections.defaultdict(list)
    for (tuned, cases), found in zip(tasks, results, strict=True):
        is_best = tuned.has_won(space := space_of(tuned.axes))
        default = default_in(tuned.axes, tuned.kernel, tuned.shape, tuned.target) in tuned.winners
        blind = by_scores(np.zeros(len(space)), is_best)
        for case, ours in zip(cases, found, strict=True):
            listed = by_scores(fixed(case).scores(tuned, space), is_best)
            rows[case.row].append([*ours, *blind, *listed, default, ours[-1] / len(space)])
    print("| Held out | Problems | Ours | Rank / space | Random | Fixed list | Default |")
    met = []
    for name, own in sorted(rows.items()):
        means, medians = np.mean(own, axis=0), np.median(own, axis=0)
        ours, blind, listed = (
            " ".join(
                [*(f"{share:.2f}" for share in means[at : at + 3]), f"({medians[at + 3]:.0f})"]
            )
            for at in (0, 4, 8)
        )
        cells = name, len(own), ours, f"{medians[-1]:.1%}", blind, listed, f"{means[-2]:.2f}"
        print("|", " | ".join(map(str, cells)), "|")
        if name.startswith(("Family", "GPUs")):
            met.append((f"{name}, median rank", f"{medians[-1]:.1%}", medians[-1] <= BEST_SHARE))
    shares = np.mean([np.mean(rows[f"Within 1%: {gpu}"], axis=0)[:3] for gpu in GPUS], axis=0)
    met.append(("Within 1%, mean", " ".join(f"{s:.3f}" for s in shares), all(shares >= GOALS)))
    return sum(report(*line) for line in met) == len(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recorded", type=Path, help="the folder that holds experts/")
    parser.add_argument("work", type=Path, help="the folder of `models/rebuild`")
    parser.add_argument("--model", type=Path, help="test this file in every row instead")
    sys.exit(not main(*vars(parser.parse_args()).values()))
