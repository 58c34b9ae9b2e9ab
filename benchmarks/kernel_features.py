"""Top-5 on this project's CPU runs with a whole kernel held out, with and without reading it."""

import statistics
import sys

import numpy as np
from common import own_histories, report

import costmodel as cm
from costmodel.evaluation.replay import Recording
from costmodel.model.generic import fit_generic
from costmodel.model.model import Model
from costmodel.workloads import CUTILE, workload

TRIES, SEEDS = 5, 3


def top_five(recording: Recording, model: Model) -> list[float]:
    problem, records = recording.problem, recording.records()
    chosen = workload(problem.kernel)
    case = chosen.case(**{name: problem.shape[name] for name in chosen.shapes[0]}, device="cpu")
    row_of = {id(record): row for row, record in enumerate(records)}
    estimates = {id(record): case.factory(record).estimate(problem.target) for record in records}

    def searched(seed: int, reads_kernel: bool) -> list[int]:
        how = {"shape": problem.shape, "target": problem.target, "model": model, "seed": seed}
        search, order = cm.Search(records, store=False, **how), []
        if reads_kernel:
            search._rerank(lambda config: estimates[id(config)])
        for _ in range(TRIES):
            for config in search.ask(1):
                order.append(row_of[id(config)])
                search.tell(config, float(recording.seconds[order[-1]]))
        return order

    rng = np.random.default_rng(0)
    orders = [[searched(seed, reads) for seed in range(SEEDS)] for reads in (True, False)]
    orders.append([rng.permutation(len(records)).tolist() for _ in range(200)])
    return [
        statistics.mean(recording.curve(order, recording.seconds, TRIES)[-1] for order in own)
        for own in orders
    ]


def main() -> bool:
    histories, rows = own_histories(), {}
    for name in CUTILE:
        others = [history for other, history in histories.items() if other != name]
        model = Model(generic=fit_generic(others, {}))
        recordings = Recording.all_of(histories[name])
        rows[name] = np.mean([top_five(one, model) for one in recordings], axis=0)
    rows["mean"] = np.mean(list(rows.values()), axis=0)
    print("| Held out | With kernel features | Without | Random |\n|---|---|---|---|")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in row)} |")
    return report("top-5", f"{rows['mean'][0]:.3f}", rows["mean"][0] >= 0.9)


if __name__ == "__main__":
    sys.exit(not main())
