"""What `@autotune` costs: a tuned call, a hundred shapes and a prediction."""

import argparse
import statistics
import sys
import timeit
from typing import Any

import numpy as np
from against_exhaustive import side_by_side
from common import new_home, report

import costmodel as cm
from costmodel.workloads.matmul_c import SOURCE, SPACE, WORKLOAD

TINY = "void bump(float *x, long n) { for (long i = 0; i < n; i++) x[i] += STEP; }"


def call(_: Any) -> list[bool]:
    @cm.autotune(cm.Space(step=[1]))
    def bump(config: Any, x: np.ndarray) -> cm.CKernel:
        return cm.CKernel(TINY, "bump", defines={"STEP": config.step}, args=(x, len(x)), inouts=x)

    names = {"bump": bump, "np": np, "y": np.ones(16, np.float32), "x": np.zeros(16, np.float32)}
    bump(names["x"])
    turns = [
        [
            timeit.timeit(text, number=5000, globals=names) * 200
            for text in ("bump(x)", "np.add(x, y, out=x)", "x.__iadd__(1)")
        ]
        for _ in range(40)
    ]
    ours, theirs, with_scalar = np.median(turns, axis=0)
    value = f"{ours:.2f} us, {ours / theirs:.1f} times NumPy's {theirs:.2f} us"
    value += f" for x += y, and {ours / with_scalar:.1f} times x += 1"
    return [report("a tuned call", value, ours <= 10 * theirs)]


def tuned_matmul(used: list[Any], **options: Any) -> Any:
    @cm.autotune(SPACE, reference=lambda a, b, out: a @ b, **options)
    def matmul(config: Any, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> cm.CKernel:
        used.append(config)
        defines, args = (
            {name.upper(): config[name] for name in config},
            (a, b, out, *out.shape, len(b)),
        )
        return cm.CKernel(SOURCE, "matmul", defines=defines, args=args, outputs=out)

    return matmul


def arrays(m: int, n: int, k: int) -> list[np.ndarray]:
    return [np.random.default_rng(0).random(s, np.float32) for s in ((m, k), (k, n), (m, n))]


def shapes(options: Any) -> list[bool]:
    drawn = np.exp(np.random.default_rng(1).uniform(np.log(16), np.log(1024), (100, 3))).round()
    used, trials, winners = [], [], {}
    matmul = tuned_matmul(used, on_trial=trials.append, model=False if options.no_shipped else None)
    for shape in map(tuple, drawn.astype(int).tolist()):
        matmul(*arrays(*shape))
        winners[shape] = used[-1]
    met = [report("configs measured for 100 shapes", str(len(trials)), len(trials) <= 300)]

    seconds = []
    for m, n, k in list(winners)[:30]:
        shape = {"m": m + 1, "n": n, "k": k, "dtype": "float32", "layout": "CCC"}
        how = {"name": "matmul", "shape": shape, "target": cm.Target.detect("cpu")}
        seconds.append(timeit.timeit(lambda h=how: cm.Search(SPACE, **h).ask(1), number=1))
    ms = 1e3 * statistics.median(seconds)
    met.append(report(f"predicting among {SPACE.size:,} configs", f"{ms:.1f} ms", ms < 20))

    quality = []
    for shape in list(winners)[5::10]:
        thorough = WORKLOAD.tune(dict(zip("mnk", shape, strict=True)), k=30, fresh=True)
        quality.append(1 / side_by_side(shape, [thorough.best.config, winners[shape]])[1])
    value = f"{statistics.mean(quality):.3f} ({' '.join(f'{q:.2f}' for q in quality)})"
    return [*met, report("against k=30 on 10 of them", value, statistics.mean(quality) >= 0.95)]


def main() -> bool:
    parts = {part.__name__: part for part in (call, shapes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--no-shipped", action="store_true", help="start with no shipped model")
    options, met = parser.parse_args(), []
    for name, part in parts.items():
        with new_home():
            met += part(options) if options.only in (None, name) else []
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
