"""The caller's side of the worker: it loads candidates on demand and replaces a spoilt process."""

import functools
import itertools
import shutil
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import pytorch
from ..backends.c.compiler import address_sanitizer
from ..errors import SetupError, TrialFailure
from ..processes import Nursery, Worker, WorkerUnavailable
from .in_process import InProcessSandbox, InProcessWorker
from .isolated import IsolatedSandbox
from .job import Job, Loan
from .plan import Plan
from .sandbox import Outcome, Question, Samples
from .snapshots import Snapshot

# Loaded libraries cannot be unloaded safely, so a new process is what keeps memory flat.
_LOADS_PER_WORKER = 100
# Beyond the limit on launches, for imports and for copying and comparing arrays. On a GPU, CuPy
# also compiles each operation of a comparison the first time that it meets it.
_GRACE_S = 120.0
_HELD_ANSWERS = 2
_SANITIZER_STATUS = 77
_keys = itertools.count()


@dataclass(eq=False)
class Program:
    """A built candidate."""

    plan: Plan
    arrays: dict[str, Snapshot] | Loan
    binaries: tuple[bytes, ...]
    uses_tf32: bool = False
    key: int = field(default_factory=lambda: next(_keys), init=False)

    @classmethod
    def of(cls, job: Job, binaries: tuple[bytes, ...]) -> "Program":
        pairs = zip(job.kernels, binaries, strict=True)
        uses_tf32 = any(kernel.uses_tf32(binary) for kernel, binary in pairs)
        return cls(job.plan, job.loan or job.contents, binaries, uses_tf32)


@dataclass(frozen=True, eq=False)
class Answer:
    """Arrays that results are held against."""

    arrays: Sequence[Snapshot]
    uses_tf32: bool = False
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __len__(self) -> int:
        return len(self.arrays)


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
    """With `isolate=False` there is no worker process, and `start_worker` is not used."""

    def __init__(
        self,
        start_worker: Callable[[Callable[[], object]], Worker],
        device: str,
        timeout_s: float,
        *,
        sanitize: bool = False,
        flush_l2: bool = True,
        isolate: bool = True,
    ) -> None:
        self.together: Collection[Program] = ()  # these stay loaded side by side
        self._device, self._timeout_s = device, timeout_s
        self._start: Callable[[], Any]
        if isolate:
            options = device, timeout_s, sanitize, flush_l2, pytorch.settings()
            self._start = lambda: start_worker(functools.partial(IsolatedSandbox, *options))
        else:
            make = functools.partial(InProcessSandbox, device, timeout_s, flush_l2)
            self._start = lambda: InProcessWorker(device, make)
        self._worker: Any = self._start()
        self._loaded: dict[int, Plan] = {}
        self._held: list[str] = []
        self._loads = 0

    def check(self, program: Program, attempt: int, as_outputs: Sequence[int] = ()) -> Outcome:
        return self._request(program, "check", attempt, as_outputs)

    def compare(self, program: Program, answer: Answer, question: Question) -> str | None:
        """What is wrong with a result of the last check, or None."""
        return self._ask(program, "compare", answer, question)

    def makes_update(self, program: Program, answer: Answer, question: Question) -> bool:
        return self._ask(program, "makes_update", answer, question)

    def save(self, program: Program, slots: Sequence[int]) -> Answer:
        """The results of the last check."""
        return Answer(self._send("save", program.key, slots), program.uses_tf32)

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
                self._send("check", program.key, 0, ())
        return self._send(method, program.key, *args, launches=launches)

    def _ask(self, program: Program, method: str, answer: Answer, question: Question) -> Any:
        if answer.name not in self._held:
            kept = self._held[1 - _HELD_ANSWERS :]
            self._send("hold", {**dict.fromkeys(kept), answer.name: answer.arrays})
            self._held = [*kept, answer.name]
        return self._send(method, program.key, answer.name, question)

    def _load(self, program: Program) -> None:
        if self._loads >= _LOADS_PER_WORKER and not self.together:
            self.close()
        self._revive()
        present = {region.digest for plan in self._loaded.values() for region in plan.regions}
        new = program.arrays
        if isinstance(new, dict):
            new = {digest: data for digest, data in new.items() if digest not in present}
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
        except WorkerUnavailable as error:
            if self._device == "cpu":
                raise
            raise SetupError(
                f"{error}\nA GPU that is full, or in exclusive-process mode, takes no second "
                "process; pass isolate=False to measure in this one"
            ) from None

    def _revive(self) -> None:
        if not self._worker.is_alive:
            self._worker.kill()
            self._worker, self._loaded, self._held, self._loads = self._start(), {}, [], 0
