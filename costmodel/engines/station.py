"""A device that measures, with the builders that serve it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from .. import cuda
from ..errors import SetupError
from ..measure.builder import Build, LocalBuilder
from ..measure.job import Job
from ..processes import Nursery, Worker
from ..targets import Target


class DeviceLost(SetupError):
    """Its node or its actor has gone. No config is to blame."""


class JobBuilder(Protocol):
    target: Target

    def build_jobs(self, jobs: Sequence[Job]) -> list[Build]: ...

    def close(self) -> None: ...


class Station(Protocol):
    target: Target
    device: str  # as the worker sees it

    def builder(self, nursery: Nursery, timeout_s: float) -> JobBuilder: ...

    def worker(self, nursery: Nursery, make: Callable[[], object]) -> Any:
        """A `Worker`, or something that stands for one elsewhere."""

    def is_like_this_host(self, target: Target) -> bool:
        """Whether a winner from there is also one for this host's device."""


class LocalStation:
    def __init__(self, device: str) -> None:
        self.device, self.target = device, Target.detect(device)

    def builder(self, nursery: Nursery, timeout_s: float) -> JobBuilder:
        return LocalBuilder(nursery, self.target, timeout_s)

    def worker(self, nursery: Nursery, make: Callable[[], object]) -> Worker:
        return Worker(nursery, make, "runtime_error")

    def is_like_this_host(self, target: Target) -> bool:
        return self.target == target


def local_stations(kind: str) -> list[LocalStation]:
    if kind == "cpu":
        return [LocalStation("cpu")]
    return [LocalStation(f"cuda:{i}") for i in range(cuda.cupy().cuda.runtime.getDeviceCount())]
