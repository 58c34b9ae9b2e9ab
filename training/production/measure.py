"""Time the production kernels, and the tuned kernels of fla-core and Liger, on this machine's GPU.

Building takes far longer than timing, so many processes build and take turns on the GPU. Each time
is the median of five launches, each after the L2 was flushed. A config of a production kernel must
give the default config's answer; the libraries' answers are not checked.
"""

import argparse
import collections
import contextlib
import csv
import fcntl
import functools
import gzip
import itertools
import json
import multiprocessing
import os
import random
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton

import costmodel as cm
from costmodel.backends.extraction import record_for
from costmodel.core.values import digest
from costmodel.importers.plain import EXTRA_COLUMNS

from .launches import TUNABLES, WARPS, Arrays, Config, M, N, Shape, default_in, space_of

_CHUNK = 8  # configs in a task
_LAUNCHES = 5
_MOST_SUMS = 256  # of a thread. With more, a build spills and takes minutes.
_LIBRARY_SIZES = (2048, 16, 128), (256, 16, 128), (8192, 16, 128)  # which share their builds


def _plan() -> Iterator[tuple[str, int, list[Shape]]]:
    """A kernel, how many configs to draw, and shapes on which they have the same builds."""
    layers = [(16, 4096, 1024), (64, 2048, 1408), (128, 2048, 768)]
    for dtype, block, configs in ("bfloat16", 0, 480), ("fp8_w8a8", 128, 240):
        fixed = {"engine": "vllm", "dtype": dtype, "block": block, "down": False, "topk": 8}
        sizes = itertools.product(layers, (2, 8, 32, 128, 512, 2048))
        shapes = [fixed | {"E": e, "H": h, "N": n, "M": m} for (e, h, n), m in sizes]
        yield "fused_experts", configs, shapes
    fixed = {"dtype": "fp8_w8a8", "block": 128}
    sizes = itertools.product([(1536, 7168), (7168, 2048), (4096, 512)], (16, 64, 256, 1024, 4096))
    yield "block_scaled", 320, [fixed | {"M": m, "N": n, "K": k} for (n, k), m in sizes]
    for n, k in (4096, 4096), (14336, 4096), (2048, 8192):
        packed = {"N": n, "K": k, "group": 128, "packed": 8, "bits": 4, "dtype": "float16"}
        whole = {"N": n, "K": k, "group": k, "packed": 1, "bits": 8, "dtype": "int8"}
        for own in packed, whole:
            yield "low_bit_gemm", 80, [own | {"M": m} for m in (256, 1024, 4096)]
            yield "low_bit_split", 80, [own | {"M": m} for m in (4, 16)]
        yield "low_bit_packed_gemv", 64, [packed | {"M": 1}]
        yield "low_bit_gemv", 64, [whole | {"M": 1}]
    for dtype, states in itertools.product(("float16", "float32"), (64, 128)):
        fixed = {"dtype": dtype, "headdim": 64, "dstate": states}
        yield "state_update", 20, [fixed | {"rows": 128 * batch} for batch in (1, 8, 64, 512)]


class _OnTheGpu(Arrays):
    def new(self, shape: Sequence[int], dtype: str, strides: Sequence[int] | None = None) -> Any:
        values = torch.rand(shape, device="cuda", dtype=torch.float16)
        values = (values * (8 if "int" in dtype else 0.25)).to(getattr(torch, dtype))
        return values.as_strided(shape, strides) if strides else values

    def holding(self, values: np.ndarray) -> Any:
        return torch.from_numpy(values).cuda()


def _target() -> cm.Target:
    return cm.Target(torch.cuda.get_device_name())


@contextlib.contextmanager
def _turn(folder: Path) -> Iterator[None]:
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        torch.cuda.synchronize()


@functools.cache
def _flushed() -> Any:
    return torch.empty(128 << 20, dtype=torch.int8, device="cuda")


def _seconds(launch: Callable[[], object]) -> float:
    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_LAUNCHES)]
    torch.cuda._sleep(2_500_000)  # cycles in which the host gets ahead, so that its time is hidden
    for start, stop in pairs:
        _flushed().zero_()
        start.record()
        launch()
        stop.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(stop) for start, stop in pairs) / 1e3


def _note(folder: Path, kernel: str, shape: Shape, config: Config, **outcome: Any) -> None:
    row = {"kernel": kernel, "target": torch.cuda.get_device_name()}
    row |= {f"shape.{name}": value for name, value in shape.items()}
    row |= {f"config.{name}": value for name, value in config.items()}
    with open(folder / f"{os.getpid()}.jsonl", "a") as file:
        print(json.dumps(row | outcome), file=file)


def _launch(kernel: Any, warmup: bool = False) -> Any:
    return kernel.kernel.run(*kernel.args, grid=kernel.grid, warmup=warmup, **kernel.meta)


def _answer(kernel: Any, state: Sequence[Any]) -> Any:
    [out] = kernel.outputs
    out.zero_()
    for array, before in zip(kernel.inouts, state, strict=True):
        array.copy_(before)
    _launch(kernel)
    return out.float()


def _sweep(folder: Path, name: str, shapes: list[Shape], configs: list[Config]) -> None:
    target, tunable = _target(), TUNABLES[name]
    for shape in shapes:
        with _turn(folder):
            factory = tunable.factory_for(shape, _OnTheGpu())
            default = default_in(tunable.axes_for(shape, target), name, shape, target)
            kernels = [factory(config) for config in (default, *configs)]
        for kernel in kernels:
            _launch(kernel, warmup=True)
        with _turn(folder):
            state = [array.clone() for array in kernels[0].inouts]
            expected = _answer(kernels[0], state)
            for config, kernel in zip(configs, kernels[1:], strict=True):
                try:
                    is_right = (_answer(kernel, state) - expected).norm() <= 0.03 * expected.norm()
                    seconds = _seconds(functools.partial(_launch, kernel)) if is_right else None
                    outcome = {"seconds": seconds, "status": "ok" if is_right else "wrong_output"}
                except triton.OutOfResources:
                    outcome = {"status": "compile_error"}
                _note(folder, name, shape, config, **outcome)


def _sweep_library(folder: Path, operator: str) -> None:
    """Triton's tuner goes through the configs, and each of its launches is timed here."""
    import library_calls

    bench, run, tuners = triton.runtime.Autotuner._bench, triton.JITFunction.run, set()

    def timed(function: Any, config: Any, *args: Any, grid: Any, warmup: bool, **more: Any) -> None:
        named = dict(zip(function.arg_names, args, strict=False)) | more
        kernel = cm.TritonKernel.of_launch(function, grid, named)
        # One operator may launch a kernel with other flags, and another with the same.
        numbers = {n: v for n, v in named.items() if n not in config.all_kwargs()}
        launch = repr([getattr(v, "shape", v) for v in numbers.values() if not callable(v)])
        details = {"structure": record_for([kernel], _target())["structure"]}
        about = folder, f"{kernel.module}.{kernel.name}", {"launch": digest(launch)[:8]}
        note = functools.partial(_note, *about, config.all_kwargs(), details=json.dumps(details))
        run(function, *args, grid=grid, warmup=True, **more)
        again = functools.partial(run, function, *args, grid=grid, warmup=False, **more)
        with _turn(folder):
            try:
                again()
            except triton.OutOfResources:
                note(status="compile_error")
                raise
            note(status="ok", seconds=_seconds(again))

    def each(tuner: Any, *args: Any, config: Any, **meta: Any) -> Any:
        tuners.add(tuner)
        tuner.do_bench = lambda call, quantiles: (call(), [1.0] * len(quantiles))[1]
        with mock.patch.object(triton.JITFunction, "run", functools.partialmethod(timed, config)):
            return bench(tuner, *args, config=config, **meta)

    with mock.patch.object(triton.runtime.Autotuner, "_bench", each):
        for sizes in _LIBRARY_SIZES:
            library_calls.run(operator, library_calls.Inputs("cuda", *sizes))
            for tuner in tuners:
                tuner.cache.clear()


def _tasks() -> list[tuple[Any, ...]]:
    """The long ones first. The others are shuffled, so that a deadline leaves a fair sample."""
    import library_calls

    target, rng, sweeps = _target(), random.Random(0), []
    for name, count, shapes in _plan():
        space = space_of(TUNABLES[name].axes_for(shapes[0], target))
        space = [c for c in space if c.get(M, 1) * c.get(N, 1) <= _MOST_SUMS * 32 * c[WARPS]]
        drawn = rng.sample(space, min(count, len(space)))
        sweeps += [(_sweep, name, shapes, drawn[at:][:_CHUNK]) for at in range(0, count, _CHUNK)]
    rng.shuffle(sweeps)
    return [(_sweep_library, operator) for operator in library_calls.CALLS] + sweeps


def _work(folder: Path, task: tuple[Any, ...]) -> None:
    try:
        task[0](folder, *task[1:])
    except Exception:
        print(task[1], traceback.format_exc(-4), flush=True)
    try:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    except RuntimeError:  # after a fault on the GPU, only a new process can use it
        os._exit(1)


def _write(folder: Path) -> None:
    """One file for the production kernels, and one for the libraries'."""
    files = collections.defaultdict(list)
    for line in (line for path in folder.glob("*.jsonl") for line in path.open()):
        if line.endswith("\n"):  # a worker may have been stopped within one
            row = json.loads(line)
            files["engines" if row["kernel"] in TUNABLES else "libraries"].append(row)
    for name, rows in files.items():
        with gzip.open(folder / f"{name}.csv.gz", "wt", newline="") as file:
            # The importer reads details only from a file that has all of an export's columns.
            writer = csv.DictWriter(
                file, list(dict.fromkeys(itertools.chain(*rows, EXTRA_COLUMNS)))
            )
            writer.writeheader()
            writer.writerows(sorted(rows, key=json.dumps))
        print(name, dict(collections.Counter((row["kernel"], row["status"]) for row in rows)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder")
    parser.add_argument("--seconds", type=float, default=600, help="then it keeps what it has")
    parser.add_argument("--only", nargs="+", help="these kernels and operators")
    given = parser.parse_args()
    deadline = time.monotonic() + given.seconds
    given.out.mkdir(parents=True, exist_ok=True)
    sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
    os.environ["FLA_CACHE_RESULTS"] = "0"
    tasks = [task for task in _tasks() if not given.only or task[1] in given.only]
    with multiprocessing.get_context("spawn").Pool() as pool:
        done = pool.map_async(functools.partial(_work, given.out), tasks, chunksize=1)
        done.wait(deadline - time.monotonic())
    _write(given.out)


if __name__ == "__main__":
    main()
