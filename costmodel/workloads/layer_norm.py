"""Layer normalisation over the rows of a matrix, in cuTile."""

from typing import Any

import numpy as np

from ..backends.cutile import CuTileKernel, adapter
from .arrays import Arrays
from .base import Case, Workload, hints_in
from .rowwise import DEFAULT, DEMO_SHAPES, SHAPES, SPACE

ct = adapter.tile()

EPSILON = 1e-5


def make_kernel(tm: int, tn: int) -> Any:
    def piece(x: Any, step: Any) -> Any:
        return ct.load(x, (ct.bid(0), step), (tm, tn), padding_mode=ct.PaddingMode.ZERO)

    @ct.kernel
    def layer_norm(x: Any, weight: Any, bias: Any, out: Any) -> None:
        n, steps = x.shape[1], ct.cdiv(x.shape[1], tn)
        total, squares = ct.zeros((tm, 1), ct.float32), ct.zeros((tm, 1), ct.float32)
        for step in range(steps):
            total += ct.sum(piece(x, step), 1, keepdims=True)
        mean = total / n
        for step in range(steps):
            is_inside = step * tn + ct.arange(tn, dtype=ct.int32) < n
            centred = ct.where(is_inside, piece(x, step) - mean, 0.0)
            squares += ct.sum(centred * centred, 1, keepdims=True)
        scale = ct.rsqrt(squares / n + EPSILON)
        for step in range(steps):
            gain, shift = ct.load(weight, (step,), (tn,)), ct.load(bias, (step,), (tn,))
            ct.store(out, (ct.bid(0), step), (piece(x, step) - mean) * scale * gain + shift)

    return layer_norm


def case(m: int, n: int, device: str | None = None) -> Case:
    arrays = Arrays(device)
    args = arrays.random(m, n), arrays.random(n), arrays.random(n), arrays.empty(m, n)

    def factory(config: Any) -> CuTileKernel:
        kernel = make_kernel(config["tm"], config["tn"])
        grid = ct.cdiv(m, config["tm"])
        return CuTileKernel(kernel, grid=grid, args=args, outputs=args[-1], hints=hints_in(config))

    x, weight, bias = arrays.host
    normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + EPSILON)
    return Case(factory, normal * weight + bias, {"m": m, "n": n})


WORKLOAD = Workload("layer_norm", SPACE, DEFAULT, DEMO_SHAPES, case, SHAPES)
