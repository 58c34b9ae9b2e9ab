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

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def ranked(self) -> list[Entry]:
        """Those that passed, fastest first."""
        return sorted((entry for entry in self if entry.passed), key=lambda entry: entry.seconds)

    def trials(self) -> list[Trial]:
        return [entry.as_trial() for entry in self]

    def add(self, entry: Entry) -> None:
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
