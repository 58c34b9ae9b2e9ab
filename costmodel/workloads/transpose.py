"""A matrix's transpose, in cuTile."""

from typing import Any

from ..backends.cutile import CuTileKernel, adapter
from ..space import Space
from .arrays import Arrays
from .base import Case, Workload, drawn_shapes, hints_in

ct = adapter.tile()

SIDES = [8, 16, 32, 64, 128, 256]
SPACE = Space(tm=SIDES, tn=SIDES).require(
    lambda c: c.tm * c.tn <= 32768, "a tile must fit in registers or cache", kind="memory"
)
DEFAULT = {"tm": 32, "tn": 32}
DEMO_SHAPES = [{"m": 2048, "n": 2048}, {"m": 3000, "n": 500}]
SHAPES = drawn_shapes(m=(64, 4096), n=(64, 4096))


def make_kernel(tm: int, tn: int) -> Any:
    @ct.kernel
    def transpose(x: Any, out: Any) -> None:
        row, column = ct.bid(0), ct.bid(1)
        ct.store(out, (column, row), ct.transpose(ct.load(x, (row, column), (tm, tn))))

    return transpose


def case(m: int, n: int, device: str | None = None) -> Case:
    arrays = Arrays(device)
    x, out = arrays.random(m, n), arrays.empty(n, m)

    def factory(config: Any) -> CuTileKernel:
        tm, tn = config["tm"], config["tn"]
        grid = ct.cdiv(m, tm), ct.cdiv(n, tn)
        kernel = make_kernel(tm, tn)
        return CuTileKernel(kernel, grid=grid, args=(x, out), outputs=out, hints=hints_in(config))

    return Case(factory, arrays.host[0].T, {"m": m, "n": n})


WORKLOAD = Workload("transpose", SPACE, DEFAULT, DEMO_SHAPES, case, SHAPES)
