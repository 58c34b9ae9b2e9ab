"""A stand-in for a GPU that is not there, for programs that use torch.

To torch's own code every tensor is on the CPU, so autograd and autocast work with any build of it.
Only the program is told that some are on `cuda:0`.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from ..core.imports import after_import
from ..core.patching import override
from ..interop import pytorch
from ..targets import Target
from . import device


@contextlib.contextmanager
def standing_in(target: Target, *, computes: bool) -> Iterator[None]:
    """Within it, torch has this GPU. Unless it `computes`, large tensors hold no data."""
    if pytorch.StandIn.target:
        raise RuntimeError("there is a stand-in for a GPU already, and there can be only one")
    with override(pytorch.StandIn, target=target) as stack:
        stack.callback(after_import("torch", lambda _: _install(stack, target, computes)))
        yield


@contextlib.contextmanager
def without_a_target() -> Iterator[None]:
    """Within it, a host with no GPU has the streams and events of `torch.cuda`, and no more."""
    with contextlib.ExitStack() as stack:
        stack.callback(after_import("torch", lambda torch: stack.push(device.for_a_host(torch))))
        yield


def _install(stack: contextlib.ExitStack, target: Target, computes: bool) -> None:
    from . import adapter
    from .operations import Operations
    from .placement import Placement
    from .saving import guard_saves

    placement, start = Placement(), threading.Thread.start

    @contextlib.contextmanager
    def modes() -> Iterator[None]:
        with placement, Operations(placement, computes):
            yield

    def start_with_modes(thread: Any) -> None:
        """torch's modes hold for one thread only."""
        thread.run = modes()(thread.run)
        start(thread)

    stack.push(adapter.prepare_torch(placement))
    stack.push(device.for_a_gpu(pytorch.loaded(), target, computes))
    stack.push(override(threading.Thread, start=start_with_modes))
    if not computes:
        stack.push(guard_saves())
    stack.enter_context(modes())


__all__ = ["standing_in", "without_a_target"]
