"""A float16 matrix product in cuTile, with float32 accumulation."""

from typing import Any

import numpy as np

from .. import cuda
from ..backends.cutile import CuTileKernel, adapter
from ..space import Space
from .base import Case, Workload, drawn_shapes

ct = adapter.tile()

SPACE = (
    Space(tm=[32, 64, 128, 256], tn=[32, 64, 128, 256], tk=[16, 32, 64, 128], occupancy=[1, 2, 4])
    .require(
        lambda c: c.tm * c.tn * c.occupancy <= 32768,
        "the accumulators must fit in registers",
        kind="memory",
    )
    .require(
        lambda c, target: 2 * (c.tm + c.tn) * c.tk * c.occupancy <= (target.shared_bytes or 1e9),
        "one pair of tiles per block must fit in shared memory",
        kind="target",
    )
)


def make_kernel(tm: int, tn: int, tk: int) -> Any:
    @ct.kernel
    def matmul(a: Any, b: Any, out: Any) -> None:
        row, column = ct.bid(0), ct.bid(1)
        total = ct.zeros((tm, tn), ct.float32)
        for step in range(ct.cdiv(a.shape[1], tk)):
            left = ct.load(a, (row, step), (tm, tk), padding_mode=ct.PaddingMode.ZERO)
            right = ct.load(b, (step, column), (tk, tn), padding_mode=ct.PaddingMode.ZERO)
            total = ct.mma(left, right, total)
        ct.store(out, (row, column), total.astype(out.dtype))

    return matmul


def describe(config: Any, a: Any, b: Any, out: Any) -> CuTileKernel:
    m, n = out.shape
    return CuTileKernel(
        make_kernel(config["tm"], config["tn"], config["tk"]),
        grid=(ct.cdiv(m, config["tm"]), ct.cdiv(n, config["tn"])),
        args=(a, b, out),
        outputs=(out,),
        hints={"occupancy": config["occupancy"]},
    )


def case(m: int, n: int, k: int) -> Case:
    cupy, rng = cuda.cupy(), np.random.default_rng(0)
    left, right = (rng.standard_normal(s, np.float32).astype(np.float16) for s in ((m, k), (k, n)))
    a, b, out = cupy.asarray(left), cupy.asarray(right), cupy.empty((m, n), np.float16)
    # On the host, so that the gpu extra needs no cuBLAS.
    reference = left.astype(np.float32) @ right.astype(np.float32)
    return Case(lambda config: describe(config, a, b, out), reference)


WORKLOAD = Workload(
    name="matmul_cutile",
    space=SPACE,
    default={"tm": 64, "tn": 64, "tk": 32, "occupancy": 1},
    demo_shapes=[
        {"m": 2048, "n": 2048, "k": 2048},
        {"m": 4096, "n": 1024, "k": 512},
        {"m": 256, "n": 4096, "k": 4096},
    ],
    case=case,
    shapes=drawn_shapes(m=(24, 1536), n=(24, 1536), k=(24, 1536)),
)
