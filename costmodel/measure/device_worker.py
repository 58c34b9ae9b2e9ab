"""A device that measures, with the builders that serve it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..processes import ProcessGroup, Worker
from ..targets import Target
from .builder import Build, LocalBuilder
from .job import Job

BuildAll = Callable[[Sequence[Job]], list[Build]]


class DeviceWorker:
    """Where a measurer's builds and launches take place: on this host, unless it is subclassed."""

    def __init__(self, device: str, target: Target | None = None) -> None:
        self.device, self.target = device, target or Target.detect(device)

    @contextlib.contextmanager
    def builder(self, group: ProcessGroup, timeout_s: float) -> Iterator[BuildAll]:
        with contextlib.closing(LocalBuilder(group, self.target, timeout_s)) as builder:
            yield lambda jobs: builder.build_all([job.kernels for job in jobs])

    def worker(self, group: ProcessGroup, make: Callable[[], object]) -> Any:
        """A `Worker`, or something that stands for one elsewhere."""
        return Worker(group, make, "runtime_error")

    def is_like_this_host(self, target: Target) -> bool:
        """Whether a winner from here is also one for the caller's device."""
        return self.target == target
