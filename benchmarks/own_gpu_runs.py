"""Searches of the runs in data/H100 with the shipped model and an empty store."""

import numpy as np
from common import own_runs

from costmodel.model import files
from costmodel.training.evaluation.searches import OURS, RANDOM, Protocol, search_folds
from costmodel.training.evaluation.splits import Fold
from costmodel.training.evaluation.summary import report_on

TRIES, FEWEST = (1, 3, 5, 10), 15


def main() -> None:
    protocol = Protocol(max(TRIES), model=files.DEFAULT, least_configs=FEWEST, jobs=2)
    print(f"| Kernel | Problems | Top-{', '.join(map(str, TRIES))} | Random | Headroom held |")
    for name, own in (data := own_runs("H100")).kernels.items():
        searches = list(search_folds([Fold(data.only(()), own)], protocol))
        found = report_on(searches, "kernel", protocol, 1)
        ours, random = (
            ", ".join(f"{top:.3f}" for top in np.take(curve, np.subtract(TRIES, 1)))
            for curve in (found["tuners"][tuner]["mean"] for tuner in (OURS, RANDOM))
        )
        print(
            f"| `{name}` | {len(searches)} | {ours} | {random} | {found['headroom']['held']:.0%} |"
        )


if __name__ == "__main__":
    main()
