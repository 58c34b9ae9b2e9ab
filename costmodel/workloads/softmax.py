"""Softmax over the rows of a matrix, in cuTile."""

import math
from typing import Any

import numpy as np

from ..backends.cutile import CuTileKernel, adapter
from .arrays import Arrays
from .base import Case, Workload, hints_in
from .rowwise import DEFAULT, DEMO_SHAPES, SHAPES, SPACE

ct = adapter.tile()


def make_kernel(tm: int, tn: int, holds_a_row: bool) -> Any:
    def piece(x: Any, step: Any) -> Any:
        return ct.load(x, (ct.bid(0), step), (tm, tn), padding_mode=ct.PaddingMode.NEG_INF)

    @ct.kernel
    def softmax(x: Any, out: Any) -> None:
        if holds_a_row:
            row = piece(x, 0)
            weights = ct.exp(row - ct.max(row, 1, keepdims=True))
            ct.store(out, (ct.bid(0), 0), weights * (1 / ct.sum(weights, 1, keepdims=True)))
        else:
            peak, total = ct.full((tm, 1), -math.inf, ct.float32), ct.zeros((tm, 1), ct.float32)
            for step in range(ct.cdiv(x.shape[1], tn)):
                values = piece(x, step)
                higher = ct.maximum(peak, ct.max(values, 1, keepdims=True))
                added = ct.sum(ct.exp(values - higher), 1, keepdims=True)
                peak, total = higher, total * ct.exp(peak - higher) + added
            for step in range(ct.cdiv(x.shape[1], tn)):
                ct.store(out, (ct.bid(0), step), ct.exp(piece(x, step) - peak) * (1 / total))

    return softmax


def case(m: int, n: int, device: str | None = None) -> Case:
    arrays = Arrays(device)
    x, out = arrays.random(m, n), arrays.empty(m, n)

    def factory(config: Any) -> CuTileKernel:
        kernel = make_kernel(config["tm"], config["tn"], config["tn"] >= n)
        grid = ct.cdiv(m, config["tm"])
        return CuTileKernel(kernel, grid=grid, args=(x, out), outputs=out, hints=hints_in(config))

    weights = np.exp(arrays.host[0] - arrays.host[0].max(1, keepdims=True))
    return Case(factory, weights / weights.sum(1, keepdims=True), {"m": m, "n": n})


WORKLOAD = Workload("softmax", SPACE, DEFAULT, DEMO_SHAPES, case, SHAPES)
