"""The caller's side of the worker: it loads candidates on demand and replaces a spoilt process."""

import functools
import itertools
import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..backends.c.compiler import address_sanitizer
from ..errors import SetupError, TrialFailure
from ..processes import Nursery, Worker
from .plan import Plan
from .sandbox import Outcome, Samples, Sandbox

# Loaded libraries cannot be unloaded safely, so a new process is what keeps memory flat.
_LOADS_PER_WORKER = 100
# Beyond the limit on launches, for imports and for copying and comparing arrays.
_GRACE_S = 60.0
_SANITIZER_STATUS = 77
_keys = itertools.count()


@dataclass(eq=False)
class Program:
    """A built candidate."""

    plan: Plan
    contents: dict[str, np.ndarray]
    binaries: tuple[bytes, ...]
    key: int = field(default_factory=lambda: next(_keys))

    def initial(self, index: int) -> np.ndarray:
        """What the array in this slot holds before a launch."""
        slot = self.plan.slots[index]
        return slot.view(self.contents[self.plan.regions[slot.region].digest])


@dataclass(frozen=True)
class Sanitizer:
    prefix: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)

    def worker(self, nursery: Nursery, make: Callable[[], object]) -> Worker:
        return Worker(nursery, make, "runtime_error", self.prefix, self.environment)


def sanitizers(device: str) -> list[Sanitizer]:
    if device == "cpu":
        settings = {"LD_PRELOAD": address_sanitizer(), "ASAN_OPTIONS": "detect_leaks=0"}
        return [Sanitizer(environment=settings)]
    program = shutil.which("compute-sanitizer")
    if not program:
        raise SetupError("sanitize=True needs the CUDA toolkit's compute-sanitizer on the PATH")
    options = ("--error-exitcode", str(_SANITIZER_STATUS), "--report-api-errors", "no")
    tools = ("memcheck", "racecheck", "synccheck")
    return [Sanitizer((program, "--tool", tool, *options)) for tool in tools]


class Runner:
    def __init__(
        self,
        start_worker: Callable[[Callable[[], object]], Worker],
        device: str,
        timeout_s: float,
        *,
        sanitize: bool = False,
        flush_l2: bool = True,
    ) -> None:
        self.together: Collection[Program] = ()  # these stay loaded side by side
        self._timeout_s = timeout_s
        self._start = lambda: start_worker(
            functools.partial(Sandbox, device, timeout_s, sanitize, flush_l2)
        )
        self._worker = self._start()
        self._loaded: dict[int, Plan] = {}
        self._loads = 0

    def check(
        self, program: Program, attempt: int, known: Collection[str], as_outputs: Sequence[int] = ()
    ) -> Outcome:
        return self._request(program, "check", attempt, set(known), as_outputs)

    def sample(self, program: Program, count: int, batch: int) -> Samples:
        return self._request(program, "sample", count, batch, launches=count)

    def inspect(self, program: Program) -> None:
        self._request(program, "inspect")

    def control(self) -> float:
        return self._send("control")

    def finish(self) -> None:
        """Let the worker end by itself, which is when compute-sanitizer gives its verdict."""
        status, printed = self._worker.finish(_GRACE_S)
        if status == _SANITIZER_STATUS:
            raise TrialFailure("memory_error", printed)
        if status != 0:
            raise SetupError(f"the sanitizer ended with status {status}: {printed}")

    def close(self) -> None:
        self._worker.kill()

    def _request(self, program: Program, method: str, *args: Any, launches: int = 1) -> Any:
        if program.key not in self._loaded or not self._worker.is_alive:
            self._load(program)
            if method != "check":  # which is how the worker learns what it changes in place
                self._send("check", program.key, 0, (), ())
        return self._send(method, program.key, *args, launches=launches)

    def _load(self, program: Program) -> None:
        if self._loads >= _LOADS_PER_WORKER and not self.together:
            self.close()
        self._revive()
        present = {region.digest for plan in self._loaded.values() for region in plan.regions}
        new = {digest: data for digest, data in program.contents.items() if digest not in present}
        keep = [other.key for other in self.together if other.key in self._loaded]
        self._loads += 1
        self._send("load", program.key, program.plan, program.binaries, new, keep)
        self._loaded = {key: self._loaded[key] for key in keep} | {program.key: program.plan}

    def _send(self, method: str, *args: Any, launches: int = 1) -> Any:
        self._revive()
        try:
            return self._worker.request(
                method, *args, limit_s=launches * self._timeout_s + _GRACE_S
            )
        except TrialFailure:
            # Its heap or its CUDA context may be damaged.
            self.close()
            raise

    def _revive(self) -> None:
        if not self._worker.is_alive:
            self._worker.kill()
            self._worker, self._loaded, self._loads = self._start(), {}, 0
