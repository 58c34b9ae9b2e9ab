"""The checks that only a would-be winner gets."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from ..engines.station import JobBuilder
from ..errors import TrialFailure
from ..measure.builder import LocalBuilder
from ..measure.contract import Contract
from ..measure.job import Job
from ..measure.referee import Referee
from ..measure.runner import Program, Runner, sanitizers
from .bench import Bench
from .ledger import Entry
from .problem import Factory, call_factory

_SANITIZER_SLOWDOWN = 50


class Vetting:
    def __init__(
        self,
        also_check: Sequence[tuple[Factory, Any]],
        sanitize: bool,
        contract: Contract,
        device: str,
    ) -> None:
        self._cases = []
        for case in also_check:
            is_pair = isinstance(case, tuple | list) and len(case) == 2
            if not is_pair or not callable(case[0]) or case[1] is None:
                raise TypeError("also_check must be a list of (factory, reference) pairs")
            self._cases.append((case[0], Referee(contract, case[1])))
        if sanitize and not contract.isolate:
            raise ValueError(
                "a sanitizer needs a process of its own, which isolate=False rules out"
            )
        self._sanitizers = sanitizers(device) if sanitize else []

    def validate(self, config: Any) -> None:
        """Refuse a reference that does not fit its factory, before the search and not after."""
        for factory, referee in self._cases:
            with contextlib.suppress(TrialFailure):
                referee.validate(call_factory(factory, config, referee.contract).plan)

    def vet(self, bench: Bench, entry: Entry) -> None:
        assert entry.job
        self._sanitize(bench, entry.job)
        for number, (factory, referee) in enumerate(self._cases):
            try:
                job = call_factory(factory, entry.config, referee.contract)
                program = _build(bench, bench.builder, job)
                with bench.stopwatch("check"):
                    referee.check(bench.runner, program, entry, range(4))
                self._sanitize(bench, job)
            except TrialFailure as failure:
                raise TrialFailure(failure.status, f"on also_check[{number}]: {failure}") from None

    def _sanitize(self, bench: Bench, job: Job) -> None:
        timeout_s = bench.timeout_s * _SANITIZER_SLOWDOWN
        for sanitizer in self._sanitizers:
            builder = LocalBuilder(bench.nursery, bench.builder.target, timeout_s, sanitize=True)
            with contextlib.closing(builder):
                program = _build(bench, builder, job)
            runner = Runner(
                functools.partial(sanitizer.worker, bench.nursery),
                bench.device,
                timeout_s,
                sanitize=True,
            )
            with bench.stopwatch("check"), contextlib.closing(runner):
                runner.check(program, 0)
                runner.finish()


def _build(bench: Bench, builder: JobBuilder, job: Job) -> Program:
    with bench.stopwatch("compile"):
        [build] = builder.build_jobs([job])
    if build.failure:
        raise build.failure
    return Program.of(job, build.binaries)
