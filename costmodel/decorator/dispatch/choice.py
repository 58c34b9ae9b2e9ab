"""The config that a call gets, and what `explain` says of it."""

from dataclasses import dataclass, field
from typing import Any

from ...core.values import normalise_fields
from ...measure.check.coverage import CoverageGaps
from ...store import StoredChoice

SOURCES = {
    "search": "a search",
    "bucket": "the search for another size in its bucket",
    "nearby shape": "the search for a nearby shape",
    "winners file": "the winners file",
    "selector": "the deployed selector",
    "pretuned": "a prediction in the winners file",
    "prediction": "the model's ranking",
    "baseline": "the baseline",
    "first rank": "the first rank of its group",
    "only config": "a space that has no other",
}
_CHECKS = {"reference": "the reference", "baseline": "the baseline", "consensus": "other configs"}


@dataclass(frozen=True)
class Explanation:
    """Which config a call gets, and why. docs/autotune.md explains each field."""

    config: Any = None
    source: str | None = None
    check: str | None = None
    seconds: float | None = None
    pending: str | None = None  # "search" or "check", if the call would first wait for one
    note: str | None = None
    checked_on: dict[str, Any] | None = None  # the sizes of that check, where they vary

    def __str__(self) -> str:
        from ...core.display import duration, fields

        if self.source is None:
            return self.note or "no config is chosen yet: the call would start a search"
        parts = [f"{fields(self.config)}, from {SOURCES[self.source]}"]
        parts += [f"it took {duration(self.seconds)}"] if self.seconds else []
        if self.pending:
            parts.append("the call would check it first")
        elif against := _CHECKS.get(self.check or ""):
            where = f" on {fields(self.checked_on)}" if self.checked_on else ""
            parts.append(f"checked against {against}{where}")
        else:
            parts.append("its answer is unchecked")
        return "; ".join(filter(None, [*parts, self.note]))


@dataclass(frozen=True)
class Choice:
    """A chosen config, with where it came from and how it was checked."""

    config: Any
    source: str = "search"
    check: str = "none"  # what its answer was compared with
    checked_on: dict[str, Any] | None = None
    gaps: CoverageGaps = field(default_factory=CoverageGaps)  # faults its checks could miss
    needs_alignment: bool = False  # whether it needs more than 16-byte alignment
    seconds: float | None = None  # its tuned time, if later calls are watched for a slowdown
    is_final: bool = True  # if False, the next call chooses again
    record: StoredChoice | None = None

    def explained(self, shape: dict[str, Any], is_pending: bool = False) -> Explanation:
        record, source = self.record, self.source
        is_timed = bool(record and record.config == normalise_fields(self.config))
        if record and record.shape != shape:
            source, is_timed = "bucket" if source == "search" else source, False
        seconds = record.seconds if record and is_timed else None
        if is_pending:
            return Explanation(self.config, source, None, seconds, "check")
        about = self.check, seconds, None, self.gaps.note, self.checked_on
        return Explanation(self.config, source, *about)
