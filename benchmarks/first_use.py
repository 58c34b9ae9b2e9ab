"""First use on recorded GPU timings: the public `Search`, with every name changed.

Each model is fitted as the shipped one is, to all but what it is tested on.
"""

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from common import new_home, report

import costmodel as cm
from costmodel.cli.common import read_dataset
from costmodel.model.dataset import Dataset
from costmodel.model.gpu import is_read
from costmodel.targets import chip_of
from costmodel.training.evaluation.searches import Protocol
from costmodel.training.evaluation.splits import held_out
from costmodel.training.evaluation.stand_ins import described_on_gpus, stand_in_for
from training.production.folds import Work

TRIES, FEWEST, LARGE = 10, 20, 5000
SHAPES_IN_TURN, ORDERS = 60, 40  # with 10 orders, top-1 moved by 0.01 from one draw to the next
RUNS, CURVES, SHAPES_ASKED = (0, 10, 30, 100, 300, 1000), 8, 40
BLIND_SEEDS = 10
CALIBRATED = 0.85, 0.97


def search_of(sweep: Dataset, reads: bool = True, **how: Any) -> tuple[cm.Search, list[tuple]]:
    """Of one problem's rows, and those as its configs."""
    [problem], names = sweep.problems, list(sweep.configs.columns)
    configs = [tuple(record.values()) for record in sweep.records()]
    original = stand_in_for([*names, *problem.shape]).factory_for(problem.shape)
    search = cm.Search(
        configs,
        factory=(lambda config: original(dict(zip(names, config, strict=True)))) if reads else None,
        name="unnamed",
        shape={f"size{at}": value for at, value in enumerate(problem.shape.values())},
        target=problem.target,
        **{"store": False} | how,
    )
    return search, configs


def replayed(sweep: Dataset, tries: int, reads: bool = True, **how: Any) -> Iterator[list[float]]:
    """After each try: the fraction of the optimum, the headroom, and what it truly was."""
    search, configs = search_of(sweep, reads, **how)
    left, best = sweep.seconds.copy(), math.inf
    for _ in range(min(tries, len(configs))):
        [config] = search.ask()
        seconds, left[configs.index(config)] = left[configs.index(config)], math.inf
        search.tell(config, seconds, status="ok" if seconds < math.inf else "runtime_error")
        best = min(best, seconds)
        yield [
            sweep.seconds.min() / best,
            search.headroom(),
            best / left.min() if best < math.inf else np.nan,
        ]


def searched(sweep: Dataset, model: Path | None, most: int) -> list[float]:
    """Top-1, 3 and 5, the share of the first tries after which the headroom held, and k='auto'."""
    course = []
    for step in replayed(sweep, most, model=model):
        course.append(step)
        if len(course) >= TRIES and min(bound for _, bound, _ in course) <= 1.05:
            break
    reached, bounds, truths = np.array(course).T
    stop = np.r_[bounds[:-1] <= 1.05, True].argmax()
    held = (truths <= bounds)[:TRIES][np.isfinite(bounds[:TRIES])]
    return [*reached[[0, 2, 4]], held.mean() if len(held) else np.nan, stop + 1, reached[stop]]


def in_turn(sweeps: Sequence[Dataset], model: Path, seed: int) -> list[list[float]]:
    """For each shape top-1 and top-3, top-1 of the model alone, and whether the headroom held."""
    found = []
    with new_home() as home:
        for index in np.random.default_rng(seed).permutation(len(sweeps))[:SHAPES_IN_TURN]:
            [[alone, *_]] = replayed(sweeps[index], 1, model=model)
            course = replayed(sweeps[index], 3, model=model, store=home / "runs.sqlite")
            reached, bounds, truths = np.array(list(course)).T
            found.append([reached[0], reached[2], alone, np.mean(~(truths > bounds))])
    return found


def learning_curve(sweeps: Sequence[Dataset], model: Path, seed: int) -> list[float]:
    """Top-1 on unseen shapes, as searches of ten tries on other shapes fill the store."""
    held, rng = held_out([one.problems[0] for one in sweeps], "shape"), np.random.default_rng(seed)
    order = rng.permutation(len(sweeps))
    asked = [sweeps[at] for at in order if at in held][:SHAPES_ASKED]
    tuned, stored, found = (sweeps[at] for at in order if at not in held), 0, []
    with new_home() as home:
        how = {"store": home / "runs.sqlite", "model": model}
        for runs in RUNS:
            while stored < runs:
                stored += len(list(replayed(next(tuned), TRIES, **how)))
            searches = (search_of(one, **how) for one in asked)
            picks = (configs.index(search.ask()[0]) for search, configs in searches)
            found.append(np.mean([one.scores[at] for one, at in zip(asked, picks, strict=True)]))
    return found


def held_blind(sweep: Dataset, seed: int) -> float:
    _, bounds, truths = np.array(list(replayed(sweep, 100, False, model=False, seed=seed))).T
    return float(np.mean((truths <= bounds)[np.isfinite(bounds)]))


def each(function: Any, arguments: Any) -> np.ndarray:
    return np.array(joblib.Parallel(-1)(joblib.delayed(function)(*some) for some in arguments))


def is_calibrated(name: str, held: float) -> bool:
    return report(f"{name}, headroom holds", f"{held:.3f}", CALIBRATED[0] <= held <= CALIBRATED[1])


def judged(
    name: str,
    groups: Sequence[Sequence[Dataset]],
    model: Any,
    goals: Sequence[float],
    tests_headroom: bool = True,  # it must not, on searches that its network was fitted to
) -> bool:
    """The mean over the groups. Goals are for top-1, 3 and 5, and for the fraction of k='auto'."""
    how = model, 100 if tests_headroom else 5
    means = [np.nanmean(each(searched, ((s, *how) for s in some)), axis=0) for some in groups]
    *tops, held, tries, reached = np.mean(means, axis=0)
    name = f"{name} ({sum(map(len, groups))} problems)"
    met = report(
        name, " ".join(f"{top:.3f}" for top in tops), min(np.subtract(tops, goals[:3])) >= 0
    )
    if not tests_headroom:
        return met
    met &= is_calibrated("  the same", held)
    is_quick = not goals[3] or (reached >= goals[3] and tries <= 6)
    return report("  the same, k='auto'", f"{reached:.3f} in {tries:.1f} tries", is_quick) and met


def main(folder: Path, inductor: Path, is_short: bool) -> bool:
    protocol, work = Protocol(least_configs=FEWEST, first_use=True), Work(folder)
    usable = protocol.testable(work.corpus)
    names = {n: {*own.dimensions, *own.configs.columns} for n, own in usable.kernels.items()}
    usable = usable.where(lambda problem: stand_in_for(names[problem.kernel]))

    def fold(family: str, unseen: tuple[str, str], *gpus: str) -> tuple[Path, dict[str, list]]:
        """`unseen` is a family and a GPU, as `Work.split` takes them."""
        own = usable.where(lambda problem: usable.family_of(problem) == family)
        own, by_chip = own.where(lambda problem: not gpus or chip_of(problem.target) in gpus), {}
        for one in own.where(work.split(*unseen)).each_problem():
            by_chip.setdefault(chip_of(one.problems[0].target), []).append(one)
        return work.model(*unseen), by_chip

    def is_learning(sweeps: Sequence[Dataset], model: Path) -> bool:
        curve = each(learning_curve, ((sweeps, model, seed) for seed in range(CURVES))).mean(0)
        name = f"  top-1 after {', '.join(map(str, RUNS))} runs"
        return report(name, " ".join(f"{top:.3f}" for top in curve), curve[-1] > curve[0])

    met = []
    model, tested = fold("matmul", ("", ""), "H100", "A100")
    for gpu, own in tested.items():
        met.append(judged(f"Matmul shapes, {gpu}", [own], model, (0.94, 0.985, 0, 0.98)))
    for gpu in ("H100", "A100"):
        model, tested = fold("matmul", ("", gpu), gpu)
        met.append(judged(f"The whole {gpu}", [tested[gpu]], model, (0.91, 0.97, 0, 0.98)))
        large = [sweep for sweep in tested[gpu] if len(sweep) > LARGE]
        met.append(judged(f"  of over {LARGE:,} configs", [large], model, (0, 0, 0, 0.98)))
        if is_short:
            continue
        found = each(in_turn, ((tested[gpu], model, seed) for seed in range(ORDERS)))
        (first, third, alone, held), early = found[:, 30:].mean((0, 1)), found[:, 1:10].mean((0, 1))
        figures = f"{first:.3f} {third:.3f}, and top-1 alone {alone:.3f}"
        is_met = first >= alone + (1 - alone) / 3 and third >= 0.985
        met.append(report("  shapes 31 to 60 in turn", figures, is_met))
        met.append(is_calibrated("  the same", held))
        figures = f"{early[0]:.3f}, and alone {early[2]:.3f}"
        met.append(report("  shapes 2 to 10 in turn, top-1", figures, early[0] >= early[2]))
        met.append(is_learning(tested[gpu], model))
    for gpu, goal in ("V100", 0.9), ("MI250X", 0.75):
        model, tested = fold("matmul", ("", gpu), gpu)
        met.append(judged(f"The whole {gpu}", [tested[gpu]], model, (goal, 0, 0, 0), False))
    model, tested = fold("attention", ("attention", ""))
    met.append(judged("Attention", list(tested.values()), model, (0.8, 0, 0.9, 0), False))
    model, tested = fold("swiglu", ("swiglu", ""))
    gated = [one for own in tested.values() for one in own]
    met.append(judged("Both SwiGLUs", [gated], model, (0, 0.85, 0, 0), False))
    others = list(protocol.testable(described_on_gpus(read_dataset(inductor))).each_problem())
    met.append(judged("a100_mm, by the shipped model", [others], None, (0.94, 0.985, 0, 0.98)))
    if is_short:
        return all(met)
    spaces = [sweep for sweep in usable.each_problem() if not is_read(sweep).any()]
    held = each(held_blind, ((sweep, seed) for sweep in spaces for seed in range(BLIND_SEEDS)))
    return is_calibrated(f"{len(spaces)} spaces with no history", held.mean()) and all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="the folder of `models/rebuild`")
    parser.add_argument("inductor", type=Path, help="a store with a100_mm")
    parser.add_argument("--short", action="store_true", help="only searches with an empty store")
    with new_home():
        sys.exit(not main(*vars(parser.parse_args()).values()))
