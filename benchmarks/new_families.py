"""Searches of each family of kernels that has times, by a model that has not seen that family.

The headroom's network is fitted without the family too.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from common import report

from costmodel.model import files
from costmodel.model.gpu import is_read
from costmodel.search.headroom import output
from costmodel.training.evaluation.searches import OURS, RANDOM, Protocol, search_folds
from costmodel.training.evaluation.splits import Fold
from costmodel.training.evaluation.summary import summarise
from models.calibrate import FEWEST, read_cases, read_network
from training.production.folds import Work

TRIES, HOLDS = (1, 3, 5, 10), 0.85


def main(folder: Path) -> bool:
    cases, met = read_cases(work := Work(folder)), []
    for family in sorted(family for family, unseen in cases if unseen == "family"):
        network = read_network({key: own for key, own in cases.items() if key[0] != family})
        own = cases[family, "family"]
        own = own[own[:, 0] <= np.log(max(TRIES))]  # the first feature is that of the tries
        held = np.mean(own[:, -2] <= output(network, own[:, :-2]).clip(0))
        met.append(report(f"{family}, headroom holds", f"{held:.3f}", held >= HOLDS))

    # Only runs that this project has measured name the contract of their check.
    data = work.corpus.where(lambda problem: problem.context.get("contract")).timed()
    print(f"| Kernel | Problems | Top-{', '.join(map(str, TRIES))} | Random |")
    for name, own in data.take(data.described[is_read(data)]).kernels.items():
        model = files.load(work.model(data.family_of(own.problems[0])))
        protocol = Protocol(max(TRIES), model=model, least_configs=FEWEST, jobs=2)
        curves = summarise(searches := list(search_folds([Fold(data.only(()), own)], protocol)))
        ours, random = (
            ", ".join(f"{curves[tuner].mean[k - 1]:.3f}" for k in TRIES) for tuner in (OURS, RANDOM)
        )
        print(f"| `{name}` | {len(searches)} | {ours} | {random} |")
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="the folder of `models/rebuild`")
    sys.exit(not main(parser.parse_args().work))
