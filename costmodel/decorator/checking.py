"""Checking configs on a call's arguments, without timing them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from ..errors import TrialFailure
from ..tuning.ledger import Entry
from ..tuning.result import Trial
from ..tuning.session import Session
from ..tuning.vetting import Vetting
from .situation import Situation

_LAUNCHES = range(2)
_VOTERS = 3


class Checker:
    """One worker for some legal configs, of which there must be at least one."""

    def __init__(self, now: Situation, configs: Sequence[Any]) -> None:
        self._configs, self._baseline, options = configs, now.baseline, now.options
        self._session = Session(
            now.factory,
            list(configs),
            contract=now.contract,
            reference=options["reference"],
            shape=now.shape,
            name=now.name,
            store=options.get("store"),
            timeout_s=options.get("timeout_s", 60.0),
            on_trial=None,
            ranks=False,
        )
        further = options.get("also_check", ()), options.get("sanitize", False)
        self._vetting = Vetting(*further, now.contract, self._session.device)

    def __enter__(self) -> Self:
        self._bench = self._session.__enter__().bench
        return self

    def __exit__(self, *_: object) -> None:
        self._session.__exit__()

    @property
    def failures(self) -> list[Trial]:
        return self._session.ledger.trials()

    def first_that_passes(self, witnesses: Sequence[Any] = ()) -> Any:
        """Against the reference, else the baseline. None if none does.

        With neither, the first few configs and the `witnesses` must all give the same answer.
        """
        referee, baseline = self._bench.referee, Entry(self._baseline)
        if referee.is_voting and self._baseline is not None and self._passes(baseline):
            referee.adopt(baseline)
        if not referee.is_voting:
            return next((config for config in self._configs if self._passes(Entry(config))), None)
        passed = [config for config in self._configs[:_VOTERS] if self._passes(Entry(config))]
        for witness in witnesses:
            self._passes(Entry(witness))
        return passed[0] if passed and not referee.outvoted() else None

    def needs_alignment(self, config: Any) -> bool:
        """Whether a config that is right here fails on arrays that are aligned to only 16 bytes."""
        bench, entry = self._bench, Entry(config)
        if not bench.referee.contract.isolate:  # the caller's own arrays cannot be moved
            return True
        bench.prepare([entry])
        if not (program := entry.program):
            return True
        try:
            bench.check(entry, range(1))
            entry.program = dataclasses.replace(program, plan=program.plan.misaligned())
            bench.check(entry, range(1))
        except TrialFailure:
            return True
        return False

    def _passes(self, entry: Entry) -> bool:
        bench = self._bench
        bench.prepare([entry])
        with bench.blaming(entry):
            if entry.program:
                bench.check(entry, _LAUNCHES)
                self._vetting.vet(bench, entry)
        if entry.failure:
            entry.details["check"] = bench.referee.method
            self._session.ledger.add(entry)
        return not entry.failure
