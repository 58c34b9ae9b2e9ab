"""How long ranking, asking and training take. The times that they learn from are made up."""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from common import new_home, report

import costmodel as cm
from costmodel.store import Problem, Run, Store

RUNS, RUNS_PER_SHAPE = 500_000, 500
SHAPE = {"m": 1000, "n": 3000, "k": 512}


def space_of(size: int) -> cm.Space:
    """`size` is a multiple of 2,000."""
    tiles = [16, 32, 64, 128, 256]
    fixed = {"tm": tiles, "tn": tiles, "tk": tiles, "warps": [1, 2, 4, 8], "stages": [2, 3]}
    return cm.Space(**fixed, order=["rows", "columns"], group=range(1, size // 2000 + 1))


def seconds(c: Any, shape: dict[str, int], rng: np.random.Generator) -> float:
    waves = -(-(-(-shape["m"] // c["tm"]) * -(-shape["n"] // c["tn"])) // 108)
    step = (c["tm"] + c["tn"]) * c["tk"] / c["warps"] ** 0.5 + 3000 / c["stages"] + 9 * c["group"]
    return 1e-9 * waves * -(-shape["k"] // c["tk"]) * step * rng.uniform(1, 1.1)


def fill(store: Store, runs: int) -> None:
    rng, configs = np.random.default_rng(0), [dict(config) for config in space_of(100_000)]
    for _ in range(runs // RUNS_PER_SHAPE):
        shape = dict(zip("mnk", np.exp(rng.uniform(4, 9, 3)).astype(int).tolist(), strict=True))
        problem = Problem("gemm", cm.Target("A100"), shape)
        some = (configs[i] for i in rng.choice(len(configs), RUNS_PER_SHAPE, replace=False))
        store.add(Run(problem, config, "ok", seconds(config, shape, rng)) for config in some)


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def search(space: Any, **options: Any) -> cm.Search:
    return cm.Search(space, name="gemm", shape=SHAPE, target="A100", **options)


def asks(size: int, **options: Any) -> list[float]:
    asking, rng, times = search(space_of(size), **options), np.random.default_rng(0), []
    configs = asking.ask(1)
    for _ in range(200):
        asking.tell(configs[-1], seconds(configs[-1], SHAPE, rng), save=False)
        times.append(timed(lambda: configs.extend(asking.ask(1))))
    return times


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="multiplies all sizes and limits")
    scale, met = parser.parse_args().scale, []
    with new_home() as home:
        with Store(home / "runs.sqlite", create=True) as store:
            fill(store, RUNS * scale)
        started = time.perf_counter()
        train = [sys.executable, "-m", "costmodel", "train", "--out", home / "model"]
        with subprocess.Popen(train, stdout=subprocess.DEVNULL) as training:
            gib = os.wait4(training.pid, 0)[2].ru_maxrss / 2**20
        took = time.perf_counter() - started
        is_met = (home / "model").exists() and took < 60 * scale and gib < 2 * scale
        met.append(
            report(f"train on {RUNS * scale:,} runs", f"{took:.0f} s, {gib:.2f} GiB", is_met)
        )

        first, second = (timed(lambda: search(space_of(2000)).ask(1)) for _ in range(2))
        value = f"{second:.2f} s, after {first:.0f} s for the first"
        met.append(report("start from an unchanged store", value, second < first / 10))

        space = space_of(100_000 * scale)
        for kind, candidates in (("Space", space), ("list", [dict(c) for c in space])):
            took = statistics.median(
                timed(lambda c=candidates: search(c).ask(10)) for _ in range(3)
            )
            met.append(report(f"rank a {kind} of {len(space):,}", f"{took:.2f} s", took < scale))

        times = list(
            itertools.chain(asks(18_000 * scale), asks(18_000 * scale, store=False, model=False))
        )
        value = f"median {1e3 * statistics.median(times):.0f} ms, slowest {1e3 * max(times):.0f} ms"
        met.append(report(f"ask after tell on {18_000 * scale:,}", value, max(times) < 0.1 * scale))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
