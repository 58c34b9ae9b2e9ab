"""Taking configs through factory, build, check and timing, with a bill for each stage."""

import collections
import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import xxhash

from .. import cuda
from ..engines import Station
from ..errors import OutOfBudget, TrialFailure
from ..measure.advice import with_advice
from ..measure.job import Job
from ..measure.referee import Referee
from ..measure.runner import Program, Runner
from ..measure.timing import Timer
from ..processes import Nursery
from ..values import digest
from .ledger import Entry, Ledger
from .problem import Factory, call_factory, toolchain_of
from .result import Cost

_CHECKED_LAUNCHES = 2  # one for each kind of poison
_KEPT_PROGRAMS = 6


class Stopwatch:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self._seconds: dict[str, float] = collections.defaultdict(float)

    @contextlib.contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self._seconds[stage] += time.monotonic() - started

    def cost(self) -> Cost:
        stages = (self._seconds[stage] for stage in ("rank", "compile", "check", "timing"))
        return Cost(*stages, time.monotonic() - self.started)  # type: ignore[call-arg]


class Bench:
    def __init__(
        self,
        factory: Factory,
        referee: Referee,
        device: str,
        station: Station,
        timeout_s: float,
        stopwatch: Stopwatch,
        build_timeout_s: float | None = None,
    ) -> None:
        self.factory, self.referee, self.stopwatch = factory, referee, stopwatch
        self.device, self.timeout_s = device, timeout_s
        with contextlib.ExitStack() as stack:
            self.nursery = stack.enter_context(contextlib.closing(Nursery()))
            self.builder = station.builder(self.nursery, build_timeout_s or timeout_s)
            stack.callback(self.builder.close)
            self.runner = stack.enter_context(
                contextlib.closing(
                    Runner(
                        functools.partial(station.worker, self.nursery),
                        station.device,
                        timeout_s,
                        flush_l2=referee.contract.flush_l2,
                        isolate=referee.contract.isolate,
                    )
                )
            )
            self._cleanup = stack.pop_all()
        self.timer = Timer(self.runner, device)

    def close(self) -> None:
        self._cleanup.close()

    def measure(self, entries: Sequence[Entry], ledger: Ledger) -> Iterator[Entry]:
        """Build all, then check and time one after another. Each is stored as it ends."""
        self.prepare(entries)
        for entry in entries:
            if time.monotonic() > self.nursery.deadline:
                raise OutOfBudget
            best_s = min((other.seconds for other in ledger), default=float("inf"))
            with self.blaming(entry):
                if entry.program:
                    guess_s = self.check(entry, range(_CHECKED_LAUNCHES))
                    twin = ledger.twin_of(entry)
                    with self.stopwatch("timing"):
                        entry.timing = (
                            twin.timing if twin else self.timer.time(entry.program, guess_s, best_s)
                        )
            if entry.is_baseline and entry.passed:
                self.referee.adopt(entry)
            entry.details["check"] = "consensus" if self.referee.is_voting else self.referee.method
            ledger.add(entry)
            self.count_votes(ledger)
            for slow in ledger.ranked()[_KEPT_PROGRAMS:]:
                if not slow.is_baseline:
                    slow.job = slow.program = None
            yield entry

    def describe(self, entry: Entry) -> None:
        """Call the factory, unless that has been done."""
        if entry.job or entry.failure:
            return
        with self.blaming(entry):
            entry.job = call_factory(self.factory, entry.config, self.referee.contract)
            self.referee.validate(entry.job.plan)
            if entry.job.plan.device not in (self.device, "cpu"):
                raise ValueError(f"the factory's arrays are not on {self.device} for every config")

    def prepare(self, entries: Sequence[Entry]) -> None:
        """Give each entry a program, or a failure."""
        for entry in entries:
            self.describe(entry)
        jobs = [(entry, entry.job) for entry in entries if entry.job and not entry.program]
        for entry, job in jobs:
            entry.details = self.provenance(job) | entry.details
        with self.stopwatch("compile"):
            builds = self.builder.build_jobs([job for _, job in jobs])
        for (entry, job), build in zip(jobs, builds, strict=True):
            entry.details.setdefault("compile_s", round(build.seconds, 4))
            with self.blaming(entry):
                if build.failure:
                    raise build.failure
                entry.program = Program.of(job, build.binaries)
                entry.details |= _built(job, build.binaries)
                if entry.program.uses_tf32:
                    entry.details["contract"] = self.contract_for(job, uses_tf32=True)

    def check(self, entry: Entry, launches: Iterable[int]) -> float:
        assert entry.program
        with self.stopwatch("check"):
            return self.referee.check(self.runner, entry.program, entry, launches)

    def mark_slow_spells(self, ledger: Ledger) -> None:
        """Only after the last trial is it known how fast the control kernel usually is."""
        for entry in ledger.ranked():
            timing = None if entry.is_resumed else entry.timing
            if timing and self.timer.was_slow(timing.control_s):
                entry.timing = dataclasses.replace(timing, disturbed=True)
                ledger.update(entry)

    def count_votes(self, ledger: Ledger) -> None:
        outvoted = self.referee.outvoted()
        for entry in ledger:
            if entry.is_outvoted != (entry in outvoted):
                entry.is_outvoted = entry in outvoted
                ledger.update(entry)

    @contextlib.contextmanager
    def blaming(self, entry: Entry) -> Iterator[None]:
        """A failure inside is this entry's, and goes no further."""
        try:
            yield
        except TrialFailure as failure:
            entry.fail(with_advice(failure, entry.job) if entry.job else failure)
            self.referee.withdraw(entry)

    def contract_for(self, job: Job, uses_tf32: bool = False) -> dict[str, Any]:
        """What its answers are held to, as the result and the store tell it."""
        plan, contract = job.plan, self.referee.contract
        written = [plan.slots[index].dtype for index in plan.results or plan.undeclared]
        rtols = {dtype.name: contract.tolerance(dtype, tf32=uses_tf32).rtol for dtype in written}
        return (
            contract.as_data()
            | {"rtol_by_dtype": rtols}
            | ({"tf32": True} if uses_tf32 else {})
            | ({} if contract.isolate else {"guard_zones": False})
        )

    def provenance(self, job: Job) -> dict[str, Any]:
        plan = job.plan
        inputs = {slot.region for i, slot in enumerate(plan.slots) if i not in plan.poisoned}
        data = job.inputs if job.loan else [plan.regions[at].digest for at in sorted(inputs)]
        return {
            "fingerprint": job.fingerprint,
            "kernels": job.identities,
            "toolchain": toolchain_of(job.kernels),
            "driver": None if self.device == "cpu" else cuda.driver_version(),
            "arrays": [
                {
                    "dtype": slot.dtype.name,
                    "shape": list(slot.shape),
                    "strides": list(slot.strides),
                    "address_mod_4096": (plan.regions[slot.region].phase + slot.offset) % 4096,
                }
                for slot in plan.slots
            ],
            "contract": self.contract_for(job),
            "data": digest([data, self.referee.reference_digest])[:16],
            "timeout_s": self.timeout_s,
        }


def _built(job: Job, binaries: Sequence[bytes]) -> dict[str, Any]:
    pairs = list(zip(job.kernels, binaries, strict=True))
    launches = [
        (kernel.launch_settings(), xxhash.xxh3_128_hexdigest(code)) for kernel, code in pairs
    ]
    needs = [kernel.resources(code) for kernel, code in pairs]
    return {"launch": digest([launches, job.inputs])[:32]} | (
        {"resources": needs} if any(needs) else {}
    )
