"""A matrix product in cuTile: float16 on a GPU and float32 on the CPU, accumulated in float32."""

from typing import Any

import numpy as np

from ..backends.cutile import CuTileKernel, adapter
from ..space import Space
from .arrays import Arrays
from .base import Case, Workload, drawn_shapes, hints_in

ct = adapter.tile()

SIDES = [32, 64, 128, 256, 512]
SPACE = (
    Space(tm=SIDES, tn=SIDES, tk=[16, *SIDES], occupancy=[1, 2, 4])
    .require(
        lambda c, target: target.kind != "cpu" or c.occupancy == 1,
        "occupancy means nothing on a CPU",
        kind="target",
    )
    .require(
        lambda c, target: target.kind == "cpu" or c.tm * c.tn * c.occupancy <= 32768,
        "the accumulators must fit in registers",
        kind="memory",
    )
    .require(
        lambda c, target: 2 * (c.tm + c.tn) * c.tk * c.occupancy <= (target.shared_bytes or 1e9),
        "one pair of tiles per block must fit in shared memory",
        kind="target",
    )
)
DEFAULT = {"tm": 64, "tn": 64, "tk": 32, "occupancy": 1}
DEMO_SHAPES = [
    {"m": 1024, "n": 1024, "k": 1024},
    {"m": 2000, "n": 600, "k": 520},
    {"m": 128, "n": 4096, "k": 1024},
]
SHAPES = drawn_shapes(m=(24, 2048), n=(24, 2048), k=(24, 2048))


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
        hints=hints_in(config),
    )


def case(m: int, n: int, k: int, device: str | None = None) -> Case:
    arrays = Arrays(device, np.float16)
    a, b, out = arrays.random(m, k), arrays.random(k, n), arrays.empty(m, n)
    return Case(lambda config: describe(config, a, b, out), np.matmul(*arrays.host))


WORKLOAD = Workload("matmul_cutile", SPACE, DEFAULT, DEMO_SHAPES, case, SHAPES)
