"""All that needs a GPU, with no network. A backend whose compiler is missing is skipped."""

import argparse
import gzip
import importlib.util
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from common import new_home, report

import costmodel as cm
from costmodel import cuda
from costmodel.backends.cutile import adapter
from costmodel.collect import collect
from costmodel.paths import default_store
from costmodel.store import Store
from costmodel.store.export import export_csv
from costmodel.workloads import FOR_GPU, Workload, workload

ROOT = Path(__file__).parents[1]
SQUARE = {"m": 2048, "n": 2048, "k": 2048}


def present(*names: str) -> Iterator[Workload]:
    for name in names:
        try:
            chosen = workload(name)
            case = chosen.case(**dict.fromkeys(chosen.shapes[0], 64))
            case.factory(chosen.default).toolchain()
        except cm.SetupError as error:
            print(f"skip  {name}: {error}")
        else:
            yield chosen


def tests(_: Path) -> list[bool]:
    """Every fault of the backend contract, among them an illegal access and a hang."""
    status = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "gpu"], cwd=ROOT
    ).returncode
    return [report("GPU tests", f"pytest ended with {status}", status == 0)]


def times(_: Path) -> list[bool]:
    """Our time for a config over that of the backend's own timer."""
    met = []
    for chosen in present("matmul_cutile", "matmul_triton"):
        if chosen.name == "matmul_triton" and not _has_torch_for_cuda():
            print("skip  matmul_triton: Triton's own timer needs a CUDA build of torch")
            continue
        case = chosen.case(**SQUARE)
        configs = cm.Search(chosen.space, target=cm.Target.detect(), store=False).ask(5)
        ours = cm.rank_then_measure(case.factory, configs, reference=case.reference, store=False)
        timer = _by_cutile if chosen.name == "matmul_cutile" else _by_triton
        ratios = [t.seconds / timer(case.factory(t.config)) for t in ours.trials if t.seconds]
        is_close = abs(statistics.median(ratios) - 1) < 0.1
        met.append(report(f"{chosen.name} times", " ".join(f"{r:.3f}" for r in ratios), is_close))
    return met


def ranking(_: Path) -> list[bool]:
    """k=10 after three other shapes, against all of the same 80 configs."""
    met = []
    for chosen in present("matmul_cuda", "matmul_cutile", "matmul_triton"):
        configs = cm.Search(chosen.space, target=cm.Target.detect(), store=False)._explore(80)

        def tune(
            shape: Any, chosen: Workload = chosen, configs: Any = configs, **how: Any
        ) -> cm.Result:
            case = chosen.case(**shape)
            return cm.rank_then_measure(case.factory, configs, reference=case.reference, **how)

        with new_home():
            for shape in chosen.shapes[1:6:2]:
                tune(shape)
            ours, swept = tune(SQUARE), tune(SQUARE, k=len(configs), store=False)
        quality = swept.best.seconds / ours.best.seconds
        value = f"{quality:.3f} in {ours.cost.total_s:.1f} s against {swept.cost.total_s:.1f} s"
        met.append(report(f"{chosen.name} k=10", value, quality >= 0.95))
    return met


def runs(out: Path) -> list[bool]:
    """Files for data/."""
    out.mkdir(parents=True, exist_ok=True)
    device, met = cm.Target.detect().model.replace(" ", "_"), []
    for chosen in present(*FOR_GPU):
        spent = collect(chosen, chosen.shapes[:4], 48, default_store())
        path = out / f"{chosen.name}.{device}.csv.gz"
        with Store(default_store()) as store, gzip.open(path, "wt", newline="") as file:
            export_csv(store, file, chosen.name, details=False)
        met.append(report(f"{chosen.name} runs", f"{spent} in {path}", spent > 0))
    return met


def _by_cutile(kernel: Any) -> float:
    ct, stream = adapter.tile(), cuda.cupy().cuda.Stream()
    found = ct.tune.exhaustive_search(
        [0], stream, lambda _: kernel.grid, kernel.kernel, lambda _: kernel.args, quiet=True
    )
    return found.best.mean_us / 1e6


def _has_torch_for_cuda() -> bool:
    return bool(importlib.util.find_spec("torch") and __import__("torch").cuda.is_available())


def _by_triton(kernel: Any) -> float:
    import torch
    from triton.testing import do_bench

    args = [torch.from_dlpack(a) if hasattr(a, "__dlpack__") else a for a in kernel.args]
    launch = kernel.kernel[kernel.grid]
    return do_bench(lambda: launch(*args, **kernel.meta), return_mode="median") / 1e3


PARTS: dict[str, Callable[[Path], list[bool]]] = {
    p.__name__: p for p in (tests, times, ranking, runs)
}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, default=Path(os.environ.get("OUT", "build/gpu-runs")))
    options, met = parser.parse_args(), []
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    try:
        print(cm.Target.detect("cuda"), cuda.driver_version())
    except cm.SetupError as error:
        sys.exit(f"error: {error}")
    for name in options.parts or PARTS:
        started = time.monotonic()
        with new_home():
            try:
                met += PARTS[name](options.out)
            except Exception as error:  # time on a GPU is scarce, so the other parts still run
                met.append(report(name, f"{type(error).__name__}: {error}", False))
        print(f"{name} took {time.monotonic() - started:.0f} s", flush=True)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
