"""`cm.triton_autotune` beside `triton.autotune`: the Python in a call, and a replayed first use.

Both run on a double of Triton's driver. In the replay nothing is compiled: a build is counted, and
its time is the recorded one. The model has not seen the shapes, or not the GPU.
"""

import argparse
import sys
import timeit
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton
from common import new_home, report

import costmodel as cm
from costmodel.model.dataset import Dataset
from costmodel.targets import chip_of
from costmodel.training.evaluation.stand_ins.kernels import banded_matmul
from training.production.folds import Work

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.doubles.triton_driver import Driver

FEWEST_CONFIGS = 100
_NAMES = {"ROWS": "BLOCK_SIZE_M", "COLUMNS": "BLOCK_SIZE_N", "DEPTH": "BLOCK_SIZE_K"}
_SIZES = banded_matmul.arg_names[3:6]


def launch(kernel: Any, m: int, n: int, k: int, dtype: Any = torch.float16) -> Any:
    """The tensors are small, since nothing runs."""
    args = *(torch.randn(8, 8).to(dtype) for _ in "abc"), m, n, k, k, 1, n, 1

    def grid(meta: dict[str, Any]) -> tuple[int]:
        return (-(-m // meta["ROWS"]) * -(-n // meta["COLUMNS"]),)

    return lambda: kernel[grid](*args, PRECISION="tf32")


def call() -> bool:
    Driver().install()
    tiles = [{"ROWS": rows, "COLUMNS": 32, "DEPTH": 32, "BAND": 8} for rows in (32, 64)]
    given = list(map(triton.Config, tiles)), _SIZES
    own, theirs, patched = (
        launch(autotune(*given, do_bench=lambda *_, **__: [1.0])(banded_matmul), 64, 64, 64)
        for autotune in (cm.triton_autotune, triton.autotune, triton.autotune)
    )

    tritons_run = triton.runtime.Autotuner.run

    def microseconds(count: int) -> list[float]:
        with mock.patch.object(triton.runtime.Autotuner, "run", tritons_run):
            first = timeit.timeit(theirs, number=count)
        rest = [timeit.timeit(one, number=count) for one in (own, patched)]
        return [1e6 * seconds / count for seconds in (first, *rest)]

    with new_home(), cm.patch_triton():
        microseconds(200)  # the double computes nothing, so at first the data is watched
        with mock.patch.object(banded_matmul, "run", lambda *_, **__: None):
            tritons, *ours = np.median([microseconds(2000) for _ in range(30)], axis=0)
    value = f"{ours[0]:.1f} us, and {ours[1]:.1f} under the patch, against {tritons:.1f}"
    return report("a tuned call, less the launch", value, max(ours) <= tritons)


def replayed(sweep: Dataset, model: Path) -> tuple[int, int, float]:
    """The configs that each tuner compiles, and our fraction of the optimum."""
    configs, seconds, compiled = [], {}, {}
    for row in range(sweep.configs.rows):
        record = sweep.configs.record(row)
        meta = {own: record[name] for own, name in _NAMES.items()}
        meta["BAND"] = record.get("GROUP_SIZE_M", 8)
        configs.append(triton.Config(meta, record["num_warps"], record["num_stages"]))
        seconds[tuple(configs[-1].all_kwargs().values())] = sweep.seconds[row]
    names, latest = list(configs[0].all_kwargs()), []

    def run(*_: Any, **keywords: Any) -> None:
        latest[:] = [key := tuple(map(keywords.get, names))]
        compiled[key] = None
        if seconds[key] == np.inf:
            raise triton.OutOfResources(1, 0, "what it lacked when it was recorded")

    Driver(sweep.problems[0].target.name).install()
    how = {"do_bench": lambda *_, **__: [1e3 * seconds[latest[0]]], "model": model, "store": False}
    kernel, shape = (
        cm.triton_autotune(configs, _SIZES, **how)(banded_matmul),
        sweep.problems[0].shape,
    )
    with mock.patch.object(banded_matmul, "run", run):
        launch(
            kernel,
            shape["M"],
            shape["N"],
            shape["K"],
            getattr(torch, shape["dtype"].removeprefix("torch.")),
        )()
    return len(compiled), len(seconds), sweep.seconds.min() / seconds[latest[0]]


def replay(work: Work) -> bool:
    data, met = work.corpus, []
    large = data.only(np.flatnonzero(np.diff(data.starts) >= FEWEST_CONFIGS))
    large = large.where(lambda problem: problem.kernel == "matmul")
    for unseen, gpus in ("", ["H100", "A100"]), ("H100", ["H100"]), ("A100", ["A100"]):
        own = large.where(lambda problem, gpus=gpus: chip_of(problem.target) in gpus)
        tested, path = own.where(work.split(gpus=unseen)), work.model(gpus=unseen)
        ours, theirs, reached = np.array([replayed(one, path) for one in tested.each_problem()]).T
        value = f"{ours.mean():.1f} compiled against {theirs.mean():.0f}, and {reached.mean():.3f}"
        is_met = (10 * ours <= theirs).all() and reached.mean() >= 0.98
        met.append(
            report(f"{len(ours)} matmuls, without {unseen or 'their shapes'}", value, is_met)
        )
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, nargs="?", help="the folder of `models/rebuild`")
    folder = parser.parse_args().work
    warnings.filterwarnings("ignore", ".*(proves little|FP_FUSION)")
    with new_home():
        sys.exit(not all([call(), not folder or replay(Work(folder))]))
