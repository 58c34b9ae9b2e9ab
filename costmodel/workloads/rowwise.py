"""The space of kernels in which a block takes `tm` rows, `tn` columns at a time."""

from ..space import Space
from .base import drawn_shapes

_WIDTHS = [64, 128, 256, 512, 1024, 2048, 4096, 8192]
SPACE = (
    Space(tm=[1, 2, 4, 8, 16, 32], tn=_WIDTHS)
    .require(lambda c: c.tm * c.tn <= 32768, "a tile must fit in registers or cache", kind="memory")
    .require(
        lambda c, shape: c.tn == _WIDTHS[0] or c.tn < 2 * shape.n, "a narrower tile holds a row"
    )
)
DEFAULT = {"tm": 4, "tn": 256}
DEMO_SHAPES = [{"m": 4096, "n": 1024}, {"m": 1000, "n": 3000}]
SHAPES = drawn_shapes(m=(64, 4096), n=(100, 8192))
