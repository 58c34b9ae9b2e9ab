"""k=10 against a sweep of the whole C matmul space, on a shape that the store has not seen."""

import argparse
import shutil
import statistics
import sys
import time
from pathlib import Path

from common import new_home, report

import costmodel as cm
from costmodel.workloads import workload

EARLIER = [(256, 256, 256), (512, 512, 512), (1000, 300, 700), (128, 1536, 384), (900, 900, 900)]
MATMUL = workload("matmul")


def tune(home: Path, shape: tuple[int, ...], **options: object) -> tuple[cm.Result, float]:
    shutil.rmtree(home / "cache", ignore_errors=True)
    case = MATMUL.case(*shape)
    started = time.perf_counter()
    result = cm.rank_then_measure(
        case.factory, MATMUL.space, reference=case.reference, model=False, **options
    )
    return result, time.perf_counter() - started


def side_by_side(shape: tuple[int, ...], configs: list[object]) -> list[float]:
    """Each config's time over the first one's, from launches in turns in this process."""
    case = MATMUL.case(*shape)
    winners = [cm.rank_then_measure(case.factory, [c], store=False).best for c in configs]
    times: list[list[float]] = [[] for _ in configs]
    for turn in range(400):
        for offset in range(len(configs)):
            index = (turn + offset) % len(configs)
            winners[index].run()
            started = time.perf_counter()
            winners[index].run()
            times[index].append(time.perf_counter() - started)
    return [statistics.median(a / b for a, b in zip(t, times[0], strict=True)) for t in times]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=[768, 640, 896], metavar="N")
    parser.add_argument("--seeds", type=int, default=5, help="independent repeats of our side")
    options = parser.parse_args()
    shape, runs = tuple(options.shape), []
    for seed in range(options.seeds):
        with new_home() as home:
            for earlier in EARLIER:
                tune(home, earlier, k=10, seed=seed)
            runs.append(tune(home, shape, k=10, seed=seed))
    with new_home() as home:
        swept, sweep_s = tune(home, shape, k=MATMUL.space.size, store=False)
        slowdowns = side_by_side(shape, [swept.best.config, *(r.best.config for r, _ in runs)])[1:]
    # The sweep does not need the ranker, so it is not charged for it.
    sweep_s -= swept.cost.rank_s
    print(f"{swept.target.name}, {swept.target.cores} cores, shape {shape}")
    print(f"sweep: {len(swept.trials)} configs in {sweep_s:.0f} s, winner {swept.best.config}")
    rows = [
        (1 / slowdown, sweep_s / wall_s, result.cost.rank_s / wall_s)
        for (result, wall_s), slowdown in zip(runs, slowdowns, strict=True)
    ]
    for (result, wall_s), (quality, _, share) in zip(runs, rows, strict=True):
        print(f"k=10: {quality:.3f} in {wall_s:.1f} s, ranking {share:.1%}, {result.best.config}")
    quality, saving, share = map(statistics.mean, zip(*rows, strict=True))
    results = [
        report("speed of the exhaustive winner", f"{quality:.3f}", quality >= 0.95),
        report("wall time of the sweep", f"1/{saving:.0f}", saving >= 20),
        report("share spent ranking", f"{share:.1%}", share < 0.15),
    ]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
