"""Flash attention in cuTile: `m` queries and `n` keys of `d` elements, in each of `heads`."""

import math
from typing import Any

import numpy as np

from ..backends.cutile import CuTileKernel, adapter
from ..space import Space
from .arrays import Arrays
from .base import Case, Workload, drawn_shapes, hints_in

ct = adapter.tile()

SIDES = [16, 32, 64, 128, 256, 512]
SPACE = Space(tm=SIDES, tn=SIDES).require(
    lambda c, target: target.kind == "cpu" or max(c.tm, c.tn) <= 128,
    "the scores and the accumulators must fit in registers",
    kind="memory",
)
DEFAULT = {"tm": 64, "tn": 64}
DEMO_SHAPES = [{"heads": 8, "m": 1024, "n": 1024, "d": 64}]
SHAPES = [
    shape | {"d": (64, 128, 32)[number % 3]}
    for number, shape in enumerate(drawn_shapes(heads=(1, 12), m=(32, 1536), n=(32, 1536)))
]


def make_kernel(tm: int, tn: int, td: int) -> Any:
    def rows(x: Any, step: Any, count: int) -> Any:
        tile = ct.load(x, (ct.bid(1), step, 0), (1, count, td), padding_mode=ct.PaddingMode.ZERO)
        return tile.reshape((count, td))

    @ct.kernel
    def attention(q: Any, k: Any, v: Any, out: Any, scale: float) -> None:
        queries, n = rows(q, ct.bid(0), tm), k.shape[1]
        peak, total = ct.full((tm, 1), -math.inf, ct.float32), ct.zeros((tm, 1), ct.float32)
        mixed = ct.zeros((tm, td), ct.float32)
        for step in range(ct.cdiv(n, tn)):
            scores = ct.mma(queries, rows(k, step, tn).transpose(), ct.zeros((tm, tn), ct.float32))
            is_key = step * tn + ct.arange(tn, dtype=ct.int32) < n
            scores = scores * scale + ct.where(is_key, 0.0, -math.inf)
            higher = ct.maximum(peak, ct.max(scores, 1, keepdims=True))
            weights, fading = ct.exp2(scores - higher), ct.exp2(peak - higher)
            peak, total = higher, total * fading + ct.sum(weights, 1, keepdims=True)
            mixed = ct.mma(weights.astype(v.dtype), rows(v, step, tn), mixed * fading)
        result = (mixed * (1 / total)).astype(out.dtype)
        ct.store(out, (ct.bid(1), ct.bid(0), 0), result.reshape((1, tm, td)))

    return attention


def case(heads: int, m: int, n: int, d: int, device: str | None = None) -> Case:
    arrays = Arrays(device, np.float16)
    inputs = [arrays.random(heads, rows, d) for rows in (m, n, n)]
    out = arrays.empty(heads, m, d)

    def factory(config: Any) -> CuTileKernel:
        kernel = make_kernel(config["tm"], config["tn"], 1 << (d - 1).bit_length())
        args = (*inputs, out, math.log2(math.e) / math.sqrt(d))
        grid = ct.cdiv(m, config["tm"]), heads
        return CuTileKernel(kernel, grid=grid, args=args, outputs=out, hints=hints_in(config))

    q, k, v = arrays.host
    scores = q @ k.transpose(0, 2, 1) / np.float32(math.sqrt(d))
    weights = np.exp(scores - scores.max(2, keepdims=True))
    expected = weights @ v / weights.sum(2, keepdims=True)
    return Case(factory, expected, {"heads": heads, "m": m, "n": n, "d": d})


WORKLOAD = Workload("attention", SPACE, DEFAULT, DEMO_SHAPES, case, SHAPES)
