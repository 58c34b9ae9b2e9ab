"""Fit the networks behind `headroom` to replayed searches, and write headroom.json.

The network for kernels that are read learns from searches by models that had not seen their family,
their GPU or their shape. The matmuls on the H100 and A100 are left to test it on. The other two
learn from this project's CPU kernels and from recorded GPU kernels, both without their structure.
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import joblib
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from costmodel.cli.common import read_dataset
from costmodel.core.paths import shipped_folder
from costmodel.model import files
from costmodel.model.dataset import Dataset
from costmodel.model.gpu import is_read
from costmodel.model.model import Model
from costmodel.search.headroom import CONFIDENCE, Headroom, output
from costmodel.store import Problem
from costmodel.training.evaluation.replay import replay
from costmodel.training.evaluation.searches import Protocol, model_for_fold, rankers_for
from costmodel.training.evaluation.splits import folds, held_out
from training.production.folds import Work, is_on

GPUS = ("V100", "MI250X")
PROBLEMS, TRIES, FEWEST = 300, 60, 12  # in a fold; in a search; working configs in a problem
READ_PROBLEMS, READ_TRIES = 120, 40
HIDDEN, DECAY, SMOOTHING = 10, 1e-4, 0.01
# A fold: what kind of model it has, the model, and the problems that it has not seen.
Fold = tuple[str, Model, Dataset]
# A row for each try of each search: the features, what the network should give, and a weight.
Cases = np.ndarray
SHARES = {"own": 0.65, "guessed": 0.35}


def read_cases(work: Work) -> dict[tuple[str, str], Cases]:
    """By the family that is searched, and what was held out: "family", a GPU or "shape"."""
    data = work.corpus.timed()
    data = data.take(data.described[is_read(data)]).where(
        lambda p: p.kernel != "matmul" or not (is_on(p.target, "H100") or is_on(p.target, "A100"))
    )
    families = sorted(set(map(data.family_of, data.problems)))
    unseen = {(family, "family"): (family, "") for family in families}
    unseen |= {(family, "shape"): ("", "") for family in families}
    unseen |= {("matmul", gpu): ("", gpu) for gpu in GPUS}

    def searched() -> dict[tuple[str, str], Cases]:
        jobs = []
        for (family, _), held in unseen.items():
            is_held, own = work.split(*held), data.where(lambda p, f=family: data.family_of(p) == f)
            how = files.load(work.model(*held)), own.where(is_held), READ_PROBLEMS, READ_TRIES
            jobs.append(joblib.delayed(cases_of)("read", *how))
        found = zip(unseen, joblib.Parallel(-1)(jobs), strict=True)
        return {key: np.array(cases) for key, cases in found if cases}

    return work.kept("read searches", searched)


def read_network(cases: dict[tuple[str, str], Cases]) -> dict[str, np.ndarray]:
    """Matmul counts most, as it has by far the most problems. A GPU of an unseen maker is rare."""
    shares = {("matmul", "shape"): 6, ("matmul", "V100"): 3, ("matmul", "MI250X"): 0.5}
    return fitted((own, shares.get(key, 1)) for key, own in cases.items())


def is_used(problem: Problem) -> bool:
    if problem.kernel == "matmul" and problem.target.kind != "cpu":
        return problem.target.model in GPUS
    return problem.target.kind == "cpu" or problem.kernel.startswith("moe_")


def unread_folds(store: Path, own_store: Path) -> Iterator[Fold]:
    for data in (recorded := read_dataset(store)).where(is_used), read_dataset(own_store):
        yield from (fold for own in data.kernels.values() for fold in folds_of_kernel(own))
    for name in "unified_attention", "swiglu":
        yield "blind", Model(), recorded.where(lambda p, name=name: p.kernel.startswith(name))


def folds_of_kernel(runs: Dataset) -> Iterator[Fold]:
    [whole] = folds(runs, "kernel")
    yield "guessed", model_for_fold(whole, Protocol()), runs
    yield "blind", Model(), runs
    holdouts = ["shape", "largest"] * bool(held_out(runs.problems, "shape"))
    holdouts += ["target"] * (len({problem.target.model for problem in runs.problems}) > 1)
    for fold in (fold for holdout in holdouts for fold in folds(runs, holdout)):
        yield "own", model_for_fold(fold, Protocol()), fold.tested


def cases_of(
    kind: str, model: Model, tested: Dataset, problems: int = PROBLEMS, tries: int = TRIES
) -> list[np.ndarray]:
    usable = list(Protocol(least_configs=FEWEST).testable(tested).each_problem())
    # Large spaces are few among the recorded ones, and usual in practice.
    sizes = np.array([len(one.seconds) for one in usable], float)
    chosen = np.argsort(-(np.random.default_rng(0).random(len(usable)) ** (1 / sizes)))[:problems]
    cases = []
    for recording in (usable[index] for index in chosen):
        seconds = recording.seconds
        seeds = range(3 if kind in ("blind", "guessed") and len(chosen) <= 100 else 1)
        for ranker in rankers_for(recording, model, seeds):
            order = replay(ranker.strategy, seconds, min(tries, len(seconds) // 2))
            headroom, told, left = Headroom(len(seconds), ranker.prediction), {}, seconds.copy()
            for row in order:
                told[row], left[row] = seconds[row], np.inf
                if np.isfinite(best := min(told.values())) and np.isfinite(left.min()):
                    weight = np.sqrt(len(seconds) / len(chosen)) / len(told) / len(seeds)
                    truth = np.log(best / left.min()) / headroom.scale
                    cases.append(np.r_[headroom.features(told), truth, weight])
    return cases


def fitted(parts: Iterable[tuple[Cases, float]]) -> dict[str, np.ndarray]:
    """By the pinball loss, whose minimum is at the quantile. Each part has its share of it."""
    cases = np.vstack([np.c_[c[:, :-1], share * c[:, -1] / c[:, -1].sum()] for c, share in parts])
    features, truth, weight = cases[:, :-2], cases[:, -2].clip(-0.3), cases[:, -1]
    low, high = np.percentile(features, [0.1, 99.9], axis=0)
    network = {"low": low, "high": high, "mean": features.mean(0)}
    network["deviation"], weight = features.std(0).clip(1e-3), weight / weight.sum()
    standard = (features.clip(low, high) - network["mean"]) / network["deviation"]

    def unpacked(flat: np.ndarray) -> dict[str, np.ndarray]:
        *weights, biases, out = flat[1:].reshape(-1, HIDDEN)
        return network | {
            "weights": np.array(weights),
            "biases": biases,
            "out": out,
            "offset": flat[0],
        }

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        now = unpacked(flat)
        short, inner = truth - output(now, features), standard @ now["weights"] + now["biases"]
        each = (CONFIDENCE - 1) * short + SMOOTHING * np.logaddexp(0, short / SMOOTHING)
        pull = weight * (1 - CONFIDENCE - expit(short / SMOOTHING))
        back = np.outer(pull, now["out"]) * expit(inner)
        slopes = pull.sum(), (standard.T @ back).ravel(), back.sum(0), pull @ np.logaddexp(0, inner)
        return weight @ each + DECAY * flat @ flat, np.r_[slopes] + 2 * DECAY * flat

    start = np.random.default_rng(0).normal(0, 0.1, 1 + HIDDEN * (features.shape[1] + 2))
    return unpacked(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 600}).x)


def unread_networks(folder: Path) -> dict[str, dict[str, np.ndarray]]:
    chosen = list(unread_folds(folder / "recorded.sqlite", folder / "own.sqlite"))
    found = joblib.Parallel(-1)(joblib.delayed(cases_of)(*fold) for fold in chosen)
    rows: dict[str, list[np.ndarray]] = {kind: [] for kind in ("blind", *SHARES)}
    for (kind, *_), cases in zip(chosen, found, strict=True):
        rows[kind] += cases
    blind = np.array(rows["blind"])
    # A guess may turn out to have nothing to say, and then its search is blind.
    informed = {k: np.array([row for row in rows[k] if len(row) > blind.shape[1]]) for k in SHARES}
    parts = ((informed[kind], share) for kind, share in SHARES.items())
    return {"blind": fitted([(blind, 1)]), "informed": fitted(parts)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="the folder of `models/rebuild`")
    work = Work(parser.parse_args().work)
    networks = work.kept("unread networks", lambda: unread_networks(work.folder))
    networks["read"] = read_network(read_cases(work))
    content = {
        kind: {name: np.round(values, 5).tolist() for name, values in network.items()}
        for kind, network in networks.items()
    }
    text = json.dumps({"version": 2, "networks": content})
    (shipped_folder() / "headroom.json").write_text(text + "\n")
