"""What a tuning call returns."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

from .. import cuda
from ..arrays import device_index
from ..backends import Launch, chain
from ..measure.runner import Program
from ..measure.trial import Trial
from ..space.coverage import SpaceReport
from ..targets import Target


@dataclass(frozen=True)
class Winner:
    """The fastest config that is right."""

    config: Any
    seconds: float  # from the retest
    interval: tuple[float, float]  # 95%, in seconds
    _program: Program = field(repr=False, compare=False)

    def run(self, *, stream: Any = None) -> None:
        """Launch on the caller's own arrays; on a GPU, by default on the current stream."""
        if (plan := self._program.plan).device == "cpu":
            self._launch()
        else:
            uses_torch = any(slot.is_torch for slot in plan.slots)
            cuda.launch_on(device_index(plan.device), stream, uses_torch, lambda _: self._launch())

    @functools.cached_property
    def _launch(self) -> Launch:
        return chain(self._program.job.kernels, self._program.binaries)


@dataclass(frozen=True)
class Cost:
    """Wall time. The total also has set-up, factory calls and the store in it."""

    rank_s: float
    compile_s: float
    check_s: float
    timing_s: float
    total_s: float


@dataclass(frozen=True)
class Result:
    """What a search found, and what it cost. docs/api.md explains each field."""

    best: Winner
    trials: list[Trial] = field(repr=False)
    ties: list[Any]  # other configs that the retest could not tell from the winner
    baseline: Trial | None
    speedup: float | None  # over the baseline, from samples taken in turns
    check: str  # "reference", "baseline", "consensus" or "none"
    contract: dict[str, Any]
    cost: Cost
    name: str
    shape: dict[str, Any]
    target: Target
    space_size: int
    space_report: SpaceReport = field(repr=False)
    notes: list[str]
    # Nine times in ten, no untried config is over this many times as fast as the winner.
    headroom: float = math.inf

    def __str__(self) -> str:
        from . import summaries

        return summaries.as_text(self)

    def to_frame(self) -> Any:
        """The trials as a pandas frame, one in each row, with the plain CSV's columns."""
        from . import summaries

        return summaries.as_frame(self)

    def to_json(self) -> str:
        """The winner, the trials and all that was found out about them, as JSON text."""
        from . import summaries

        return summaries.as_json(self)

    def _repr_html_(self) -> str:
        from ..display import render

        return render(__package__, "result.html", result=self)

    @property
    def break_even_calls(self) -> float | None:
        """Calls after which tuning has paid for itself; infinite if the baseline stays best."""
        if self.speedup is None:
            return None
        saved_s = self.best.seconds * (self.speedup - 1)
        return math.ceil(self.cost.total_s / saved_s) if saved_s > 0 else math.inf
