"""A GPU that is not there, as torch, Triton and cuda-tile see it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ..core.imports import after_import
from ..interop.pytorch import StandIn
from ..stand_in import standing_in
from ..targets import Target

_for_good = contextlib.ExitStack()


@contextlib.contextmanager
def absent_gpu(target: Target, *, computes: bool) -> Iterator[None]:
    """Each of the three is patched once the program imports it."""
    with contextlib.ExitStack() as stack:

        def patch_triton(_: Any) -> None:
            from .triton import adapter
            from .triton.stand_in import StandInDriver

            stack.push(adapter.with_driver(StandInDriver(target)))

        def patch_cutile(_: Any) -> None:
            from .cutile import adapter

            stack.push(adapter.answering(target.compute_capability))

        stack.enter_context(standing_in(target, computes=computes))
        stack.callback(after_import("triton", patch_triton))
        stack.callback(after_import("cuda.tile", patch_cutile))
        yield


def inherited(make: Callable[[], object]) -> Callable[[], object]:
    """For a worker, `make` under this process's stand-in, if it has one.

    The worker imports a kernel's library for its helpers, and that may ask about the GPU.
    """
    return functools.partial(_made_with, StandIn.target, make) if StandIn.target else make


def _made_with(target: Target, make: Callable[[], object]) -> object:
    _for_good.enter_context(absent_gpu(target, computes=True))
    return make()
