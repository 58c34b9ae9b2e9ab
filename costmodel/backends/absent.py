"""A GPU that is not there, as torch, Triton and cuda-tile see it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..core.imports import after_import
from ..stand_in import standing_in
from ..targets import Target
from .cutile import adapter as cutile
from .triton import adapter as triton
from .triton.stand_in import StandInDriver


@contextlib.contextmanager
def absent_gpu(target: Target, *, computes: bool) -> Iterator[None]:
    """Each of the three is patched once the program imports it."""
    with contextlib.ExitStack() as stack:

        def patch_triton(_: Any) -> None:
            stack.push(triton.with_driver(StandInDriver(target)))

        def patch_cutile(_: Any) -> None:
            stack.push(cutile.answering(target.compute_capability))

        stack.enter_context(standing_in(target, computes=computes))
        stack.callback(after_import("triton", patch_triton))
        stack.callback(after_import("cuda.tile", patch_cutile))
        yield
