"""Tuned cuTile kernels on the CPU against NumPy's BLAS and torch, with the same threads.

It needs torch. Unset OPENBLAS_CORETYPE if it holds OpenBLAS to an older kernel than its best.
"""

import argparse
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import threadpoolctl
import torch
from common import new_home, report

import costmodel as cm
from costmodel.workloads import CUTILE, transpose, workload

functional = torch.nn.functional
CASES = [
    ("matmul_cutile", {"m": 1000, "n": 1000, "k": 1000}, 0.7),
    ("matmul_cutile", {"m": 2048, "n": 2048, "k": 2048}, 0.7),
    ("softmax", {"m": 4096, "n": 4096}, 1.0),
    ("layer_norm", {"m": 4096, "n": 4096}, 1.0),
    ("attention", {"heads": 8, "m": 2048, "n": 2048, "d": 64}, 0.5),
    ("attention", {"heads": 8, "m": 1024, "n": 1024, "d": 128}, 0.5),
    ("transpose", {"m": 4096, "n": 4096}, 0.0),
]


def rival(name: str, args: tuple[Any, ...]) -> Callable[[], object]:
    """Into the same output where the library allows it, so that it pays for no fresh pages."""
    if name == "matmul_cutile":
        return lambda: np.matmul(*args[:2], out=args[2])
    x, *rest = (torch.from_numpy(a) for a in args if isinstance(a, np.ndarray))
    return {
        "softmax": lambda: torch.softmax(x, 1, out=rest[0]),
        "layer_norm": lambda: functional.layer_norm(x, x.shape[1:], *rest[:2]),
        "attention": lambda: functional.scaled_dot_product_attention(
            x[None], rest[0][None], rest[1][None]
        ),
        "transpose": lambda: rest[0].copy_(x.T),
    }[name]


def side_by_side(*runs: Callable[[], object]) -> list[float]:
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(7):
        for run, own in zip(runs, times, strict=True):
            time.sleep(0.25)  # the other library's threads spin for a while
            own.append(statistics.median(timeit.repeat(run, number=1, repeat=7)))
    return [statistics.median(own) for own in times]


def compile_seconds(name: str) -> float:
    kernel = (
        workload(name)
        .case(**workload(name).shapes[0], device="cpu")
        .factory(workload(name).default)
    )
    return timeit.timeit(lambda: cm.launch(kernel.grid, kernel.kernel, kernel.args), number=1)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--k", type=int, default=10)
    parser.add_argument("--only", choices=CUTILE)
    options, target, met = parser.parse_args(), cm.Target.detect("cpu"), []
    torch.set_num_threads(target.cores)
    threadpoolctl.threadpool_limits(target.cores)
    blas = [pool.get("architecture") for pool in threadpoolctl.threadpool_info()]
    print(f"{target.name}, {target.cores} threads, OpenBLAS kernels {set(filter(None, blas))}")
    with new_home():
        seconds = [compile_seconds(name) for name in CUTILE]
        met.append(
            report("compile", f"{min(seconds):.2f} to {max(seconds):.2f} s", max(seconds) < 1.5)
        )
        kernel, small = transpose.make_kernel(8, 8), np.ones((3, 8, 8), np.float32)
        for kind, args in (
            ("NumPy", tuple(small[:2])),
            ("torch", tuple(torch.from_numpy(small[:2]))),
        ):
            times = timeit.repeat(
                lambda a=args: cm.launch((1, 1), kernel, a), number=10_000, repeat=9
            )
            us = 100 * statistics.median(times)
            met.append(report(f"cached launch on {kind}", f"{us:.1f} us", us < 10))

        for name, shape, goal in (case for case in CASES if options.only in (None, case[0])):
            chosen = workload(name)
            case = chosen.case(**shape, device="cpu")
            how = {"name": name, "shape": case.shape, "reference": case.reference, "k": options.k}
            best = cm.rank_then_measure(case.factory, chosen.space, **how).best
            ours, theirs = side_by_side(best.run, rival(name, case.factory(best.config).args))
            value = f"{theirs / ours:.2f} ({1e3 * ours:.2f} vs {1e3 * theirs:.2f} ms) {best.config}"
            met.append(
                report(f"{name} {'x'.join(map(str, shape.values()))}", value, theirs / ours >= goal)
            )
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
