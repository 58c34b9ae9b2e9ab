"""A store of ten times the usual size, and huge spaces under a budget. Times are made up."""

import argparse
import subprocess
import sys
import time

import numpy as np
from common import new_home, report
from ranker_speed import RUNS, fill, search, space_of, timed

import costmodel as cm
from costmodel.store import Store

_MILLION, _BUDGET_S = 10**6, 2
_NOISE = 1.25  # of the machine's speed, between two measurements


def costs(runs: int) -> dict[str, float]:
    with new_home() as home:
        with Store(home / "runs.sqlite", create=True) as store:
            fill(store, runs)

        def command(*words: object) -> None:
            line = [sys.executable, "-m", "costmodel", *map(str, words)]
            subprocess.run(line, check=True, stdout=subprocess.DEVNULL)

        return {
            "first ask": timed(lambda: search(space_of(2000)).ask(1)),
            "export": timed(lambda: command("export")),
            "report": timed(lambda: command("report", "--out", home / "report.html")),
        }


def store() -> bool:
    usual, large = costs(RUNS), costs(10 * RUNS)
    met = []
    for name, seconds in usual.items():
        value = f"{seconds:.0f} s on {RUNS:,} runs, {large[name]:.0f} s on ten times as many"
        met.append(report(name, value, large[name] < 10 * _NOISE * seconds))
    return all(met)


def budget() -> bool:
    spaces = {
        "a list of numbers": list(range(_MILLION)),
        "a list of dicts": [{"tile": i, "name": str(i)} for i in range(_MILLION)],
        "a generator": ({"tile": i} for i in range(_MILLION)),
        "one long parameter": cm.Space(tile=range(_MILLION)),
        "a constrained product": cm.Space(a=range(1000), b=range(1000)).require(
            lambda c: c.a * c.b % 7 == 1
        ),
    }
    x, met = np.ones(8), []

    def tune(space: object) -> cm.Result:
        return cm.rank_then_measure(
            lambda _: cm.Call(np.negative, args=(x, x)), space, k=1000, budget_s=_BUDGET_S
        )

    with new_home():
        tune([0, 1])  # loads the libraries
    for name, space in spaces.items():
        with new_home():
            started = time.perf_counter()
            trials, took = len(tune(space).trials), time.perf_counter() - started
        met.append(report(name, f"{trials} trials in {took:.2f} s", took < _NOISE * _BUDGET_S))
    return all(met)


if __name__ == "__main__":
    parts = {"budget": budget, "store": store}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    met = [part() for name, part in parts.items() if only in (None, name)]
    sys.exit(not all(met))
