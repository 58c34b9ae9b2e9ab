"""The configs for one launch on one GPU: ranked by the model, and then sifted by their builds."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..backends import Kernel, cubin
from ..backends.extraction import made_by, record_for
from ..core.values import normalise_fields
from ..decorator.dispatch.pretuned import PredictedChoice, Signature
from ..errors import TrialFailure, disk_errors
from ..measure.builder import LocalBuilder
from ..processes import ProcessGroup
from ..structure import with_resources
from ..targets import Target
from ..tuning.task import Task

_SHORTLIST = 12  # configs, among which others are built if the first do not fit
_BUILD_LIMIT_S = 60


class Pick:
    """It ranks when it is made, while the program's arguments are as they were at the launch."""

    def __init__(self, signature: Signature, task: Task, target: Target, builds: int) -> None:
        self.signature, self.target, self._builds = signature, target, builds
        self._ranker = task.ranker(target=target)
        self.size = self._ranker.candidates.counts.legal
        self._configs, self._kernels, self._records = [], [], []
        for config in self._ranker.favourites(max(_SHORTLIST, builds)):
            if kernels := made_by(task.factory, config):
                self._configs.append(config)
                self._kernels.append(kernels)
                self._records.append(record_for(kernels, target).get("structure", {}))
        self.first = self._configs[0] if self._configs else task.first
        self._built: dict[int, dict[str, Any]] = {}  # the structures of those that fit
        self._failures: dict[int, str] = {}

    def due(self) -> dict[int, Sequence[Kernel]]:
        """What to build next. Once the leader has been built and fits, that is nothing."""
        waiting = [at for at in self._order() if at not in self._built]
        is_settled = self._built and self._order()[0] in self._built
        count = 0 if is_settled else 1 if self._built else self._builds
        return {at: self._kernels[at] for at in waiting[:count]}

    def learn(self, builds: dict[int, Any]) -> None:
        """Each build is what its kernels need, or a `TrialFailure`."""
        for at, needs in builds.items():
            failure = needs if isinstance(needs, TrialFailure) else cubin.excess(needs, self.target)
            if failure:
                self._failures[at] = failure.message
            else:
                self._built[at] = with_resources(self._records[at], needs)
        if builds:
            self._ranker.tell_builds((self._configs[at], own) for at, own in self._built.items())

    def outcome(self) -> PredictedChoice | str:
        """The choice, or why there is none."""
        if not (fitting := [at for at in self._order() if at in self._built]):
            cause = next(iter(self._failures.values()), "the factory refuses them")
            return f"none of its {len(self._configs)} best configs can be built: {cause}"
        ranker, best, prediction = self._ranker, self._configs[fitting[0]], self._ranker.prediction
        row = self._rows()[fitting[0]]
        reading = prediction.reading if prediction else None
        for at in self._failures:
            ranker.tell(self._configs[at], None, False)
        ranker.tell(best, 1.0, False)  # the headroom of one try does not depend on its time
        is_informed = self.size == 1 or (prediction and (prediction.is_read or prediction.is_own))
        name, module, shape, kinds = self.signature
        return PredictedChoice(
            *(name, module, self.target.name, dict(shape), getattr(shape, "names", {}), kinds),
            configs=[normalise_fields(self._configs[at]) for at in fitting],
            limited_by=reading.limited_by.item(row) if reading and row is not None else None,
            headroom=round(ranker.headroom(), 2) if is_informed else None,
        )

    def _rows(self) -> list[int | None]:
        """Where the prediction has each config. That of a vast space is only of a sample."""
        candidates = self._ranker.candidates
        is_whole = self._ranker.prediction and candidates.table.rows == self.size
        return [candidates.index(config) if is_whole else None for config in self._configs]

    def _order(self) -> list[int]:
        """The configs that have not failed, best first by what is known now."""
        prediction = self._ranker.prediction
        scores = [
            prediction.mean[r] if prediction and r is not None else math.inf for r in self._rows()
        ]
        usable = (at for at in range(len(scores)) if at not in self._failures)
        return sorted(usable, key=lambda at: -scores[at])


def build_all(picks: Sequence[Pick], target: Target, on_build: Callable[[int], object]) -> None:
    """Compile for all picks side by side, in rounds. `on_build` is told how many are due in all."""
    total = 0
    with (
        disk_errors(),
        contextlib.closing(ProcessGroup()) as group,
        contextlib.closing(LocalBuilder(group, target, _BUILD_LIMIT_S)) as builder,
    ):
        while any(due := [pick.due() for pick in picks]):
            kernels = [own for some in due for own in some.values()]
            total += len(kernels)
            needs = iter(builder.needs_of_all(kernels, lambda total=total: on_build(total)))
            for pick, some in zip(picks, due, strict=True):
                pick.learn({at: next(needs) for at in some})
