"""The build stage: compilers run in child processes, under a time limit, and need no GPU."""

import contextlib
import queue
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar

from ..backends import Kernel, shipping
from ..backends.absent import inherited
from ..backends.builder import Builder
from ..core.cache import Cache
from ..errors import OutOfBudget, TrialFailure
from ..processes import ProcessGroup, Worker
from ..targets import Target, cpu

T = TypeVar("T")
_POLL_S = 0.05
_MOST_AT_ONCE = 16
_LOG_BYTES = 1 << 16


@dataclass(frozen=True)
class Build:
    """One candidate's binaries, or why there are none."""

    binaries: tuple[bytes, ...] = ()
    failure: TrialFailure | OutOfBudget | None = None
    seconds: float = 0.0


def parallel_builds() -> int:
    return min(cpu.usable_cores(), _MOST_AT_ONCE)


def wait_for(future: Future[T]) -> Future[T]:
    """Wait for a future by polling, so that Ctrl-C works even if another thread gets the signal."""
    while not wait([future], _POLL_S).done:
        pass
    return future


def _in_threads(build: Callable[[Any], T], candidates: Sequence[Any]) -> list[T]:
    """Threads are enough, because each only waits for a process."""
    threads = ThreadPoolExecutor(parallel_builds())
    try:
        builds = [threads.submit(build, kernels) for kernels in candidates]
        return [wait_for(one).result() for one in builds]
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


class LocalBuilder(Builder):
    """Builds in child processes of this host, up to one for each usable core at a time."""

    def __init__(
        self, group: ProcessGroup, target: Target, timeout_s: float, *, sanitize: bool = False
    ) -> None:
        self.target, self.sanitize, self._cache = target, sanitize, Cache()
        self._group, self._timeout_s, self._parent_folder = group, timeout_s, group.folder
        self._idle_workers: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def build_all(self, candidates: Sequence[Sequence[Kernel]]) -> list[Build]:
        return _in_threads(self._build, candidates)

    def needs_of_all(
        self, candidates: Sequence[Sequence[Kernel]], on_each: Callable[..., object] = lambda: None
    ) -> list[list[dict[str, int]] | TrialFailure]:
        """For each candidate what its kernels need on the target, or why it has no build."""

        def needs(kernels: Sequence[Kernel]) -> list[dict[str, int]] | TrialFailure:
            try:
                return [kernel.needs(self) for kernel in kernels]
            except TrialFailure as failure:
                return failure
            finally:
                on_each()

        return _in_threads(needs, candidates)

    def run(self, command: Sequence[str]) -> None:
        with tempfile.TemporaryFile(dir=self._group.folder) as log:
            try:
                child = self._group.start(command, stdout=log, stderr=log)
            except (OSError, ValueError) as error:
                raise TrialFailure("compile_error", f"cannot run the compiler: {error}") from error

            def has_ended(seconds: float) -> bool:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(min(seconds, 0.004))
                return child.returncode is not None

            try:
                in_time = self._group.wait(child, has_ended, self._timeout_s)
            finally:
                self._group.kill(child)
            if not in_time:
                raise TrialFailure("timeout", f"the build took over {self._timeout_s:g} s")
            if child.returncode:
                log.seek(0)
                printed = log.read(_LOG_BYTES).decode(errors="replace").strip()
                message = printed or f"the compiler ended with status {child.returncode}"
                raise TrialFailure("compile_error", message)

    def call(self, function: Callable[..., bytes], *args: Any) -> bytes:
        """Run a compiler that is a Python library in a worker, since its locks rule out threads."""
        try:
            worker = self._idle_workers.get_nowait()
        except queue.Empty:
            worker = Worker(self._group, inherited(_Compiler), failure="compile_error")
        try:
            return worker.request("call", shipping.dumps([function, args]), limit_s=self._timeout_s)
        finally:
            if worker.is_alive:
                self._idle_workers.put(worker)

    def close(self) -> None:
        while not self._idle_workers.empty():
            self._idle_workers.get().kill()
        self._cache.trim()

    def _build(self, kernels: Sequence[Kernel]) -> Build:
        started = time.perf_counter()
        try:
            binaries = tuple(kernel.build(self) for kernel in kernels)
        except (TrialFailure, OutOfBudget) as failure:
            return Build(failure=failure, seconds=time.perf_counter() - started)
        return Build(binaries, seconds=time.perf_counter() - started)


class _Compiler:
    """The object that a build worker holds. It runs the pickled function that it is sent."""

    def call(self, shipped: Sequence[bytes]) -> bytes:
        function, args = shipping.loads(shipped)
        return function(*args)
