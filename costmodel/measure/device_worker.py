"""A device that measures, with the builders that serve it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ..errors import SetupError
from ..processes import ProcessGroup, Worker
from ..targets import Target
from .builder import Build, LocalBuilder
from .job import Job


class DeviceLost(SetupError):
    """Its node or its actor has gone. No config is to blame."""


class JobBuilder(Protocol):
    """It builds for one target, on this host or on others."""

    target: Target

    def build_jobs(self, jobs: Sequence[Job]) -> list[Build]: ...

    def close(self) -> None: ...


class DeviceWorker(Protocol):
    """Where a measurer's builds and launches take place."""

    target: Target
    device: str  # as the worker sees it

    def builder(self, group: ProcessGroup, timeout_s: float) -> JobBuilder: ...

    def worker(self, group: ProcessGroup, make: Callable[[], object]) -> Any:
        """A `Worker`, or something that stands for one elsewhere."""

    def is_like_this_host(self, target: Target) -> bool:
        """Whether a winner from there is also one for this host's device."""


class LocalDeviceWorker:
    """A device of this host."""

    def __init__(self, device: str) -> None:
        self.device, self.target = device, Target.detect(device)

    def builder(self, group: ProcessGroup, timeout_s: float) -> JobBuilder:
        return LocalBuilder(group, self.target, timeout_s)

    def worker(self, group: ProcessGroup, make: Callable[[], object]) -> Worker:
        return Worker(group, make, "runtime_error")

    def is_like_this_host(self, target: Target) -> bool:
        return self.target == target
