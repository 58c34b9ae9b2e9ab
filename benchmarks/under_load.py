"""Two kernels that differ by 10%, while other processes load every core in bursts."""

import argparse
import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
from common import new_home, report

import costmodel as cm

SOURCE = """
void chain(double *out, long steps) {
#pragma omp parallel for num_threads(THREADS)
    for (int lane = 0; lane < 2; lane++) {
        volatile double start = 1;
        double value = start;
        for (long i = 0; i < steps; i++) value = value * 0.5 + 1;
        out[lane] = value;
    }
}
"""
LOAD = """
import os, random, time
parent = os.getppid()
while os.getppid() == parent:
    end = time.monotonic() + random.uniform(0.01, 0.5)
    while time.monotonic() < end:
        pass
    time.sleep(random.uniform(0, 0.1))
"""
CASES = [(1, 10_000), (1, 300_000), (1, 3_000_000), (2, 300_000), (2, 3_000_000)]


@contextlib.contextmanager
def loaded(processes: int) -> Iterator[None]:
    hogs = [subprocess.Popen([sys.executable, "-c", LOAD]) for _ in range(processes)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def search(threads: int, steps: int, seed: int) -> cm.Result:
    out = np.zeros(2)

    def factory(percent: int) -> cm.CKernel:
        args = (out, steps * percent // 100)
        return cm.CKernel(SOURCE, "chain", defines={"THREADS": threads}, args=args, outputs=out)

    space = [100, 110] if seed % 2 else [110, 100]
    return cm.rank_then_measure(factory, space, reference=np.full(2, 2.0), store=False, seed=seed)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=20, help="for each kind of kernel")
    parser.add_argument("--load", type=int, default=os.cpu_count(), help="busy processes")
    parser.add_argument("--threads", type=int, help="only the kernels with this many")
    options, results = parser.parse_args(), []
    with new_home(), loaded(options.load):
        for threads, steps in (case for case in CASES if options.threads in (None, case[0])):
            found = [search(threads, steps, seed) for seed in range(options.searches)]
            right = sum(result.best.config == 100 for result in found)
            ties = sum(bool(result.ties) for result in found)
            typical_ms = 1e3 * np.median([result.best.seconds for result in found])
            name = f"{threads} thread(s), {typical_ms:.2g} ms"
            value = f"the faster won {right} of {len(found)} ({ties} called a tie)"
            results.append(report(name, value, right >= 0.95 * len(found)))
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
