"""The deployed selector's first pick against the model's, on shapes that neither has seen."""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import new_home, own_histories, report

import costmodel as cm
from costmodel.cli.common import read_histories
from costmodel.decorator.deployed import Deployed
from costmodel.evaluation.replay import Recording
from costmodel.evaluation.splits import folds
from costmodel.model.history import History
from costmodel.model.per_kernel import KernelModel
from costmodel.model.selector import distil
from costmodel.space import candidates_of
from costmodel.store import Problem
from costmodel.workloads import workload

FOLDS = 4


def fitted(history: History) -> tuple[KernelModel, Callable[[Problem], list[dict[str, Any]]]]:
    model, target = KernelModel.fit(history), history.problems[0].target.model
    file = Deployed([], [{"kernel": "", "target": target, **distil(model, target)}])
    return model, lambda problem: file.ranking("", target, problem.shape)


def replayed(known: History, tested: History) -> float:
    """For swept shapes. One for which the selector names no recorded config scores 0."""
    (model, ranking), scores = fitted(known), []
    for one in Recording.all_of(tested):
        records, best = one.records(), one.seconds.min()
        ranked = [records.index(config) for config in ranking(one.problem) if config in records]
        first = model.predict(one.configs, one.problem).mean.argmax()
        scores.append([best / one.seconds[ranked[0]] if ranked else 0, best / one.seconds[first]])
    ours, theirs = np.mean(scores, axis=0)
    return ours / theirs


def timed(name: str, history: History) -> Iterator[float]:
    """Our own runs cover only part of each space, so the two picks are timed side by side here."""
    chosen, everything = workload(name), set(range(len(history.problems)))
    for fold in range(FOLDS):
        held = set(range(fold, len(everything), FOLDS))
        model, ranking = fitted(history.only(everything - held))
        for problem in history.only(held).problems:
            legal = candidates_of(chosen.space, problem.shape, problem.target)
            ours = next(filter(None, map(legal.own, ranking(problem))))
            theirs = legal.config(int(model.predict(legal.table, problem).mean.argmax()))
            if ours == theirs:
                yield 1.0
                continue
            case = chosen.case(**{n: problem.shape[n] for n in chosen.shapes[0]}, device="cpu")
            how = {"reference": case.reference, "rtol": case.rtol, "store": False, "model": False}
            trials = cm.rank_then_measure(case.factory, [ours], baseline=theirs, **how).trials
            yield trials[0].seconds / trials[1].seconds


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", type=Path, nargs="*", help="of swept shapes; by default, data/")
    stores, speeds = parser.parse_args().stores, {}
    for store in stores:
        for fold in folds(read_histories(store, None), "shape"):
            speeds[fold.kernel] = replayed(fold.known[fold.kernel], fold.tested)
    with new_home():
        for name, history in ({} if stores else own_histories()).items():
            speeds[name] = statistics.geometric_mean(timed(name, history))
    met = [
        report(name, f"{speed:.3f} of the model", speed >= 0.98) for name, speed in speeds.items()
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
