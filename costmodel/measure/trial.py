"""What became of one config. A trial never changes: a later finding makes a new one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import TrialFailure
from ..values import config_key
from .timing import Timing


@dataclass(frozen=True)
class Trial:
    """One config's verdict, and its time if it passed."""

    config: Any
    status: str
    seconds: float | None = None  # the median for one launch; a finalist's is from its retest
    error: str | None = None
    samples: tuple[float, ...] = field(default=(), repr=False)
    predicted_rank: int | None = None  # among all legal configs, when it was chosen
    resumed: bool = False  # taken from the store
    disturbed: bool = False  # timed while the device was busy or slow
    details: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)  # as stored
    key: str = field(default="", repr=False, compare=False)  # the config, before a factory saw it

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", self.key or config_key(self.config))


def noted(trial: Trial, **details: Any) -> Trial:
    return replace(trial, details={**trial.details, **details})


def failed(trial: Trial, failure: TrialFailure) -> Trial:
    untimed = replace(trial, seconds=None, samples=(), disturbed=False)
    return replace(untimed, status=failure.status, error=failure.message)


def timed(trial: Trial, timing: Timing) -> Trial:
    trial = noted(trial, samples=timing.samples, batch=timing.batch, control_s=timing.control_s)
    seconds, samples = timing.estimate.median, tuple(timing.samples)
    return replace(trial, seconds=seconds, samples=samples, disturbed=timing.disturbed)


def timing_of(trial: Trial) -> Timing:
    details = trial.details
    return Timing(details["samples"], details["batch"], details["control_s"], trial.disturbed)
