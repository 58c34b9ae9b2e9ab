"""Runs of the bundled workloads for data/, on shapes that are large enough to occupy a GPU.

Building takes far longer than timing. So each workload has a process of its own, and the processes
take turns on the GPU.
"""

import dataclasses
import fcntl
import random
import time
from typing import Any
from unittest import mock

import costmodel as cm
from costmodel.core.paths import default_store
from costmodel.interop import cuda
from costmodel.measure.builder import parallel_builds
from costmodel.measure.sandbox.runner import Runner
from costmodel.options import Options
from costmodel.space import candidates_of
from costmodel.training.collect import collect
from costmodel.workloads import Workload, installed
from costmodel.workloads.base import drawn_shapes

_RUNS_PER_SHAPE = 6  # for each core that builds
_HINTED_TILES = 3  # beside the default
_BUILD_S = 20  # a cuTile build that takes longer has spilled most of its tiles
_ROWS = {"m": (512, 4096), "n": (256, 8192)}
_PRODUCT = {"m": (32, 8192), "n": (512, 8192), "k": (256, 8192)}
_RANGES = {
    "matmul_cutile": _PRODUCT,
    "matmul_triton": _PRODUCT,
    "matmul_cuda": dict.fromkeys("mnk", (256, 4096)),
    "convolution_cuda": dict.fromkeys("mn", (256, 2048)),
    "attention": {"heads": (2, 32), "m": (64, 2048), "n": (256, 4096)},
    "softmax": _ROWS,
    "layer_norm": _ROWS,
    "transpose": _ROWS,
}


class _TimeIsUp(Exception):
    pass


def with_large_shapes(chosen: Workload) -> Workload:
    """The workload on the demo's shape, and then on drawn ones, mostly of multiples of 16."""
    drawn = drawn_shapes(48, **_RANGES[chosen.name])
    kept = [shape for at, shape in enumerate(drawn) if at % 2 or at % 8 == 6]
    if chosen.name == "attention":
        kept = [shape | {"d": (128, 64)[at % 2]} for at, shape in enumerate(kept)]
    return dataclasses.replace(chosen, shapes=[chosen.demo_shapes[0], *kept])


def with_hints(chosen: Workload) -> Workload:
    """The workload with a few of its tiles, each under every mix of cuTile's hints."""
    target = cm.Target.detect()
    clusters = [1, 2] if (target.compute_capability or (0, 0)) >= (9, 0) else [1]
    mixes = cm.Space(occupancy=[1, 2, 4], num_ctas=clusters, num_worker_warps=[4, 8])
    legal = candidates_of(chosen.space, chosen.demo_shapes[0], target)
    rows = random.Random(0).sample(range(legal.table.rows), _HINTED_TILES)
    tiles = [chosen.default, *map(legal.config, rows)]
    space: Any = [{**tile, **mix} for tile in tiles for mix in mixes]
    return dataclasses.replace(chosen, space=space)


def sweep(name: str, has_hints: bool, first_shape: int, deadline: float) -> tuple[int, int]:
    """Measure shape after shape until the deadline. Returns the runs, and the shapes finished."""
    chosen, passed, send = with_large_shapes(installed(name)), [], Runner._send
    chosen, finished = with_hints(chosen) if has_hints else chosen, 0

    def note(_: Any, trial: cm.Trial) -> None:
        passed.append(trial.status == "ok")
        if time.monotonic() > deadline:
            raise _TimeIsUp

    def in_turn(runner: Runner, method: str, *args: Any, **how: Any) -> Any:
        with open(default_store().with_name("gpu.lock"), "w") as lock:
            # A new worker spends seconds on the host before its first answer.
            if method in ("sample", "control") or (method != "load" and runner._loads > 1):
                fcntl.flock(lock, fcntl.LOCK_EX)
            return send(runner, method, *args, **how)

    options = Options(k=_RUNS_PER_SHAPE * parallel_builds(), build_timeout_s=_BUILD_S)
    with mock.patch.object(Runner, "_send", in_turn):
        # Hints get every third shape, since they have the same builds on most.
        for index, shape in [*enumerate(chosen.shapes)][first_shape :: 3 if has_hints else 1]:
            try:
                collect(chosen, [shape], options.replace(seed=index), on_trial=note)
            except _TimeIsUp:
                break
            finished += 1
            cuda.cupy().get_default_memory_pool().free_all_blocks()
    return sum(passed), finished
