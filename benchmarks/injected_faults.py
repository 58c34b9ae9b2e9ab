"""Faults among good configs: mutants of the bundled kernels, and some that crash or hang."""

import argparse
import collections
import random
import sys

import mutants
import numpy as np
from common import new_home, report

import costmodel as cm

SOURCE = """
#include <math.h>
#include <stdlib.h>
#include <unistd.h>
static REAL dot(const REAL *row, const REAL *x, long depth) {{
    REAL sums[{lanes}] = {{0}}, total = 0;
    for (long j = 0; j < depth; j++) sums[j % {lanes}] += row[j] * x[j];
    for (int lane = 0; lane < {lanes}; lane++) total += sums[lane];
    return total;
}}
#define VALUE(i) (dot(a + (i) * depth, x, depth) + (IN_PLACE ? out[i] : 0))
#define UP_TO(end) for (long i = 0; i < (end); i++) out[i] = VALUE(i);
void matvec(REAL *a, REAL *x, REAL *out, long n, long depth) {{
    static long calls;
    calls++;
    {body}
}}
"""
GOOD = "UP_TO(n) for (volatile int i = 0; i < 100000; i++) {{}}"
FAULTS = {
    "writes half": "UP_TO(n / 2)",
    "writes nothing": "",
    "zeros": "for (long i = 0; i < n; i++) out[i] = 0;",
    "one NaN": "UP_TO(n) out[{index}] = NAN;",
    "one value off": "UP_TO(n) out[{index}] += SCALE;",
    "skips the last tile": "UP_TO(n / 16 * 16)",
    "short reduction": "for (long i = 0; i < n; i++) out[i] = dot(a + i * depth, x, depth - 1);",
    "reads out of bounds": "UP_TO(n) out[{index}] += 0 * x[depth + {reach}];",
    "works only once": "if (calls == 1) UP_TO(n)",
    "wrong now and then": "UP_TO(n) if (calls % {period} == 0) out[{index}] += SCALE;",
    "race": """UP_TO(n) volatile long count = 0;
        _Pragma("omp parallel for num_threads(2)") for (int i = 0; i < 4000; i++) count++;
        if (count != 4000) out[{index}] += SCALE;""",
    "writes past the end": "UP_TO(n) out[n + {reach}] = 1;",
    "writes before the start": "UP_TO(n) a[-1 - {reach}] *= 2;",
    "writes into an input": "UP_TO(n) a[{index}] += SCALE;",
    "late overrun": "UP_TO(n) if (calls == {launch}) x[depth + {reach}] = 0;",
    "crash": "UP_TO(n) if (calls == {launch}) *(volatile int *)8 = 0;",
    "abort": "UP_TO(n) if (calls == {launch}) abort();",
    "exit": "UP_TO(n) if (calls == {launch}) exit(0);",
    "hang": "UP_TO(n) if (calls == {launch}) pause();",
    "does not compile": "UP_TO(n) nonsense;",
}
GOOD_PER_SEARCH = 4


def search(seed: int, kinds: list[str]) -> cm.Result:
    rng, data = random.Random(seed), np.random.default_rng(seed)
    n, depth = 16 * rng.randint(4, 40) + rng.randint(1, 15), rng.randint(20, 200)
    dtype, real = rng.choice([(np.float32, "float"), (np.float64, "double")])
    scale, in_place = rng.choice([1e-6, 1.0, 1e6]), rng.random() < 0.4
    a = (data.standard_normal((n, depth)) * scale).astype(dtype)
    x = data.standard_normal(depth).astype(dtype)
    product = a.astype(np.float64) @ x
    out = product.astype(dtype)  # as if the caller had run it before
    reference = product + out if in_place else product

    def config(kind: str, lanes: int) -> dict[str, object]:
        where = {"index": rng.randrange(n), "reach": rng.randrange(500)}
        when = {"launch": rng.randint(1, 8), "period": rng.randint(2, 12)}
        return {
            "kind": kind,
            "lanes": lanes,
            "body": FAULTS.get(kind, GOOD).format(**where, **when),
        }

    def factory(chosen: dict[str, object]) -> cm.CKernel:
        return cm.CKernel(
            SOURCE.format(**chosen),
            "matvec",
            defines={"REAL": real, "SCALE": scale, "IN_PLACE": in_place},
            args=(a, x, out, n, depth),
            **{"inouts" if in_place else "outputs": (out,)},
        )

    good = [config("good", 2**power) for power in range(GOOD_PER_SEARCH)]
    space = good + [config(kind, 8) for kind in kinds]
    check = [{"reference": reference}, {"baseline": good[0]}, {}][seed % 3]
    return cm.rank_then_measure(factory, space, k=len(space), timeout_s=2, seed=seed, **check)


def seeded(searches: int) -> bool:
    statuses: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    crowned = died = 0
    for seed in range(searches):
        chosen = random.Random(seed // 2).sample(list(FAULTS), len(FAULTS))[seed % 2 :: 2]
        with new_home():
            try:
                result = search(seed, chosen)
            except Exception as error:
                print(f"search {seed} died: {error}")
                died += 1
                continue
        crowned += result.best.config["kind"] != "good"
        for trial in result.trials:
            statuses[trial.config["kind"]][trial.status] += 1
    for kind, counts in statuses.items():
        print(f"{kind:<26}{dict(counts)}")
    good = statuses.pop("good", collections.Counter())
    faults = sum(statuses.values(), collections.Counter[str]())
    refused = good.total() - good["ok"]
    print(f"{faults.total()} faults, of which {faults['ok']} lost without being noticed")
    results = [
        report("faulty winners", f"{crowned} of {searches}", not crowned),
        report("good configs refused", f"{refused} of {good.total()}", not refused),
        report("searches that died", str(died), not died),
    ]
    return all(results)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=24, help="each has 10 seeded faults")
    parser.add_argument("--kernels", nargs="*", choices=mutants.KERNELS, default=mutants.KERNELS)
    parser.add_argument("--data", nargs="+", choices=mutants.DATA, default=mutants.DATA)
    given = parser.parse_args()
    return all([mutants.run(given.kernels, given.data), seeded(given.searches)])


if __name__ == "__main__":
    sys.exit(not main())
