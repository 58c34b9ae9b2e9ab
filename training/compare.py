"""The same recorded spaces and budgets for costmodel, random search, Optuna and Kernel Tuner."""

import argparse
import os
import sys
from pathlib import Path

import joblib
import numpy as np

from costmodel.cli.common import read_histories
from costmodel.errors import SetupError, StoreError, import_extra
from costmodel.evaluation.evaluate import OURS, RANDOM, Protocol, evaluate
from costmodel.evaluation.peers import Grid, KernelTuner, optuna_tpe
from costmodel.evaluation.replay import Recording
from costmodel.evaluation.splits import folds, held_out
from costmodel.evaluation.summary import summarise
from costmodel.report.plot import check_image_path, plot_curves

STRATEGIES = ["genetic_algorithm", "pso", "bayes_opt", "hybrid_vndx"]


def peers_on(
    recording: Recording, budgets: list[int], seeds: int, strategies: list[str]
) -> dict[str, np.ndarray]:
    def reached(order: list[int], budget: int) -> float:
        return recording.curve(order, recording.seconds, budget)[-1] if order else 0

    grid = Grid(recording)
    orders = [optuna_tpe(grid, max(budgets), seed) for seed in range(seeds)]
    found = {"Optuna, TPE": [[reached(order, b) for b in budgets] for order in orders]}
    with KernelTuner.on(grid) as tuner:
        for name in strategies:
            # Its strategies plan for their budget, so each budget is a search of its own.
            found[f"Kernel Tuner, {name}"] = [
                [reached(tuner.search(name, b, seed), b) for b in budgets] for seed in range(seeds)
            ]
    return {name: np.mean(values, axis=0) for name, values in found.items()}


def compare(options: argparse.Namespace) -> None:
    check_image_path(options.plot)
    for module in ("optuna", "kernel_tuner"):
        import_extra(module, "peers")
    histories, budgets = read_histories(options.store, options.kernel), sorted(options.budgets)
    places, jobs = np.array(budgets) - 1, os.cpu_count() or 1
    same = {"budget": budgets[-1], "seeds": options.seeds, "jobs": jobs}
    rows = {}
    if all(held_out(history, "target") for history in histories.values()):
        curves = summarise(list(evaluate(folds(histories, "target"), Protocol(**same))))
        rows["costmodel, with the other GPUs' runs"] = np.array(curves[OURS].mean)[places]
    cold = Protocol(**same, history="none")
    curves = summarise(list(evaluate(folds(histories, "kernel"), cold)))
    rows["costmodel, no history"] = np.array(curves[OURS].mean)[places]
    recordings = [one for history in histories.values() for one in Recording.all_of(history)]
    found = joblib.Parallel(jobs)(
        joblib.delayed(peers_on)(one, budgets, options.seeds, options.strategies)
        for one in recordings
    )
    rows |= {name: np.mean([one[name] for one in found], axis=0) for name in found[0]}
    rows["Random search"] = np.array(curves[RANDOM].mean)[places]

    title = f"{len(recordings)} spaces, {options.seeds} seeds each"
    print(f"Mean fraction of the optimum by configs measured; {title}\n")
    print(f"| Tuner | {' | '.join(map(str, budgets))} |\n|{'---|' * (len(budgets) + 1)}")
    for name, values in rows.items():
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in values)} |")
    plot_curves(options.plot, title, budgets, {"mean": rows})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, help="by default, your own")
    parser.add_argument("--kernel", help="only the kernel with this name")
    parser.add_argument("--budgets", type=int, nargs="+", default=[10, 20, 50, 100])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--strategies", nargs="*", default=STRATEGIES, help="of Kernel Tuner")
    parser.add_argument("--plot", type=Path, default=Path("compare.png"))
    options = parser.parse_args()
    if min(options.seeds, *options.budgets) < 1:
        parser.error("--seeds and --budgets must be at least 1")
    try:
        compare(options)
    except (SetupError, StoreError, ValueError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
