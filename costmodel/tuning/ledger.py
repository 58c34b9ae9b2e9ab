"""The trials of one call, kept in step with the search and the store."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..errors import TrialFailure
from ..measure.job import Job
from ..measure.runner import Program
from ..measure.timing import Timing
from ..search import Search
from ..store import Journal, Problem, Run
from ..values import normalise_fields
from .result import Trial


@dataclass(eq=False)
class Entry:
    """A trial while its verdict can still change."""

    config: Any
    predicted_rank: int | None = None
    timing: Timing | None = None
    failure: TrialFailure | None = None
    is_outvoted: bool = False
    is_baseline: bool = False
    is_resumed: bool = False
    details: dict[str, Any] = field(default_factory=dict)
    run: Run | None = None
    twin: "Entry | None" = (
        None  # an earlier one with the same binary and launch, whose fate it shares
    )
    # Only likely finalists keep these, because they hold copies of arrays.
    job: Job | None = None
    program: Program | None = None

    @property
    def passed(self) -> bool:
        return self.timing is not None and not self.failure and not self.is_outvoted

    @property
    def seconds(self) -> float:
        return self.timing.estimate.median if self.timing and self.passed else float("inf")

    def fail(self, failure: TrialFailure) -> None:
        # A new exception, because a traceback would keep the trial's arrays alive.
        self.failure = TrialFailure(failure.status, failure.message)
        self.job = self.program = None

    def as_trial(self) -> Trial:
        trial = Trial(
            self.config, "ok", predicted_rank=self.predicted_rank, resumed=self.is_resumed
        )
        if self.timing and self.passed:
            samples, disturbed = tuple(self.timing.samples), self.timing.disturbed
            return dataclasses.replace(
                trial, seconds=self.seconds, samples=samples, disturbed=disturbed
            )
        failure = self.failure or TrialFailure("wrong_result", "most configs gave another answer")
        return dataclasses.replace(trial, status=failure.status, error=failure.message)


class Ledger:
    def __init__(self, problem: Problem, search: Search, journal: Journal) -> None:
        self.problem = problem
        self.journal = journal
        self.entries: list[Entry] = []
        self._search = search
        self._by_launch: dict[str, Entry] = {}
        self._twins: dict[Entry, list[Entry]] = {}

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def ranked(self) -> list[Entry]:
        """Those that passed, fastest first."""
        return sorted((e for e in self.distinct() if e.passed), key=lambda entry: entry.seconds)

    def distinct(self) -> list[Entry]:
        return [entry for entry in self if not entry.twin]

    def twins(self, entry: Entry) -> list[Entry]:
        return self._twins.get(entry, [])

    def trials(self) -> list[Trial]:
        return [entry.as_trial() for entry in self]

    def twin_of(self, entry: Entry) -> Entry | None:
        first = self._by_launch.get(entry.details.get("launch", ""))
        return first if first and first.passed else None

    def add(self, entry: Entry) -> None:
        if entry.passed and "launch" in entry.details:
            entry.twin = self.twin_of(entry)
            self._by_launch[entry.details["launch"]] = entry.twin or entry
        if entry.twin:
            self._twins.setdefault(entry.twin, []).append(entry)
            entry.job = entry.program = None
        self.entries.append(entry)
        self.update(entry)

    def update(self, entry: Entry) -> None:
        trial = entry.as_trial()
        if entry.timing:
            timing = dataclasses.asdict(entry.timing)
            entry.details = entry.details | {k: v for k, v in timing.items() if k != "disturbed"}
        outcome = (trial.status, trial.seconds, trial.error, trial.disturbed, entry.details)
        run = Run(self.problem, normalise_fields(entry.config), *outcome)
        if entry.run:
            run = dataclasses.replace(run, id=entry.run.id, created=entry.run.created)
        if run != entry.run:
            self.journal.write(lambda store: store.add([run], replace=True))
        entry.run = run
        if entry.config in self._search:  # a baseline may lie outside the space
            self._search.tell(
                entry.config, run.seconds, status=run.status, disturbed=run.disturbed, save=False
            )
        for twin in self.twins(entry):
            twin.timing, twin.failure = entry.timing, entry.failure
            self.update(twin)
