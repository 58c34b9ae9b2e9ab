"""A device that measures, with the builders that serve it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ..backends.absent import inherited
from ..interop import cuda
from ..interop.arrays import device_index
from ..processes import ProcessGroup, Worker
from ..targets import Target
from .builder import Build, LocalBuilder
from .sandbox.devices import open_device
from .sandbox.in_process import InProcessSandbox, InProcessWorker
from .sandbox.job import Job

BuildAll = Callable[[Sequence[Job]], Iterable[Build]]


class DeviceWorker:
    """A device of this host, with its builder and worker. Ray and Triton have subclasses."""

    def __init__(self, device: str, target: Target | None = None) -> None:
        self.device, self.target = device, target or Target.detect(device)

    @property
    def uses_cupy(self) -> bool:
        return self.device != "cpu"

    def driver(self) -> str | None:
        return cuda.driver_version() if self.uses_cupy else None

    def is_capturing(self, stream: Any, uses_torch: bool) -> bool:
        """Whether the caller is recording a graph."""
        if not self.uses_cupy:
            return False
        return cuda.launch_on(device_index(self.device), stream, uses_torch, cuda.is_capturing)

    def in_process(self, timeout_s: float, flush_l2: bool) -> InProcessWorker:
        """The in-process replacement for a worker process, for `isolate=False`."""

        def make() -> InProcessSandbox:
            clock = open_device(self.device, flush_l2=flush_l2)
            return InProcessSandbox(clock, self.device, timeout_s, in_torch=False)

        return InProcessWorker(self.device, make, self.uses_cupy)

    @contextlib.contextmanager
    def builder(self, group: ProcessGroup, timeout_s: float) -> Iterator[BuildAll]:
        with contextlib.closing(LocalBuilder(group, self.target, timeout_s)) as builder:
            yield lambda jobs: builder.build_all([job.kernels for job in jobs])

    def worker(self, group: ProcessGroup, make: Callable[[], object]) -> Any:
        """Start a worker process that holds the object that `make` returns."""
        return Worker(group, inherited(make), "runtime_error")

    def is_like_this_host(self, target: Target) -> bool:
        """Whether a winner measured here is also valid on the caller's device, `target`."""
        return self.target == target
