"""What a local Ray adds to a trial. The kernel is tiny, and builds are cached."""

import statistics
import time

import numpy as np
from common import new_home

import costmodel as cm

SOURCE = "void bump(float *x) { *x += STEP - STEP; } int step = STEP;"
TRIALS = 60


def per_trial(engine: str) -> tuple[float, float, float]:
    """The mean wall time, the driver's own CPU time, and the wait for the first trial."""
    x, ends = np.ones(1, np.float32), []

    def factory(step: int) -> cm.CKernel:
        return cm.CKernel(SOURCE, "bump", defines={"STEP": step}, args=(x,), inouts=x)

    def on_trial(_: cm.Trial) -> None:
        ends.append((time.perf_counter(), time.process_time()))

    started = time.perf_counter()
    how = {"k": TRIALS, "fresh": True, "engine": engine, "on_trial": on_trial}
    cm.rank_then_measure(factory, range(TRIALS), reference=x, **how)
    wall, cpu = (np.array(ends[-1]) - ends[9]) / (TRIALS - 10)
    return wall, cpu, ends[0][0] - started


if __name__ == "__main__":
    with new_home():
        per_trial("local")
        turns = [[per_trial(engine) for engine in ("local", "ray")] for _ in range(3)]
    for engine, own in zip(("local", "ray"), zip(*turns, strict=True), strict=True):
        wall, cpu, start = map(statistics.median, zip(*own, strict=True))
        took = f"{1e3 * wall:.0f} ms a trial, {1e3 * cpu:.0f} ms of it in the driver"
        print(f"{engine}: {took}; the first ended after {start:.1f} s")
