"""A search of 10^12 configs, and the report of a large store. Both use made-up times."""

import resource
import statistics
import subprocess
import sys
import time

import numpy as np
from common import new_home, report
from ranker_speed import fill

import costmodel as cm
from costmodel.store import Store

SPACE = cm.Space({f"p{i}": range(10) for i in range(12)})
TRIES, SEEDS, RUNS = 100, 5, 200_000


def bowl(seed: int) -> tuple[float, float]:
    """The fraction of the optimum that a search reaches, and that random search does."""
    rng = np.random.default_rng(seed)
    bottom, steepness = rng.integers(10, size=12), rng.uniform(0.01, 0.1, 12)
    search, best = cm.Search(SPACE, store=False, seed=seed), np.inf
    for _ in range(TRIES):
        [config] = search.ask(1)
        seconds = 1 + (np.array(list(config.values())) - bottom) ** 2 @ steepness
        search.tell(config, seconds)
        best = min(best, seconds)
    drawn = 1 + (rng.integers(10, size=(50, TRIES, 12)) - bottom) ** 2 @ steepness
    return 1 / best, (1 / drawn.min(1)).mean()


def main() -> bool:
    ours, random = map(statistics.mean, zip(*map(bowl, range(SEEDS)), strict=True))
    gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    value = f"{ours:.3f} against random search's {random:.3f}, in {gib:.2f} GiB"
    met = [report(f"{TRIES} of {SPACE.size:,} configs", value, ours > 1.5 * random and gib < 1)]
    with new_home() as home:
        with Store(home / "runs.sqlite", create=True) as store:
            fill(store, RUNS)
        started, page = time.perf_counter(), home / "report.html"
        subprocess.run([sys.executable, "-m", "costmodel", "report", "--out", page], check=True)
        took, size = time.perf_counter() - started, page.stat().st_size / 1e6
    value = f"{took:.1f} s, {size:.2f} MB"
    return all([*met, report(f"report of {RUNS:,} runs", value, took < 20 and size < 5)])


if __name__ == "__main__":
    sys.exit(not main())
