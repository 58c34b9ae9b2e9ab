"""What `@autotune` costs: a tuned call, a hundred shapes, a prediction, and the selector."""

import argparse
import json
import statistics
import sys
import timeit
from pathlib import Path
from typing import Any

import numpy as np
from against_exhaustive import side_by_side
from common import new_home, report

import costmodel as cm
from costmodel.cli.common import read_histories
from costmodel.decorator import deployed
from costmodel.evaluation.replay import Recording
from costmodel.evaluation.splits import folds
from costmodel.model.prior import Prior
from costmodel.model.selector import distil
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


def selector(options: Any) -> list[bool]:
    """Top-1 on held-out shapes. A shape for which a leaf has no recorded config scores 0."""
    met = []
    for store in options.stores:
        for fold in folds(read_histories(store, None), "shape"):
            prior, target = Prior.fit(fold.known[fold.kernel]), fold.tested.problems[0].target.model
            tree = {"kernel": fold.kernel, "target": target, **distil(prior, target)}
            file, scores = deployed.Deployed([], [tree]), []
            for one in Recording.all_of(fold.tested):
                records, best = one.records(), one.seconds.min()
                ranked = [
                    records.index(c)
                    for c in file.ranking(fold.kernel, target, one.problem.shape)
                    if c in records
                ]
                first = prior.belief(one.configs, one.problem).mean.argmax()
                scores.append(
                    [best / one.seconds[ranked[0]] if ranked else 0, best / one.seconds[first]]
                )
            ours, model = np.mean(scores, axis=0)
            value = (
                f"{ours:.3f} against the model's {model:.3f}, in {len(json.dumps(tree)) >> 10} KiB"
            )
            met.append(report(f"selector for {fold.kernel}", value, ours >= 0.98 * model))
    return met


def main() -> bool:
    parts = {part.__name__: part for part in (call, shapes, selector)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--no-shipped", action="store_true", help="start with no shipped prior")
    parser.add_argument("stores", type=Path, nargs="*", help="of swept shapes, for the selector")
    options, met = parser.parse_args(), []
    for name, part in parts.items():
        with new_home():
            met += part(options) if options.only in (None, name) else []
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
