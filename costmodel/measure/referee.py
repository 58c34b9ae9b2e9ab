"""Who is right: by the reference, else by the baseline's answer, else by the majority."""

import itertools
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from ..arrays import arrays_in, is_array, to_numpy
from ..errors import TrialFailure
from .contract import Contract
from .plan import Plan
from .runner import Program, Runner

Answer = list[np.ndarray]
_MOST_CAMPS = 16
UNCHECKED = object()  # as a reference: compare outputs with nothing, not even with each other


@dataclass(frozen=True)
class _Use:
    """Which arrays with no role a launch changed, named alike for every candidate."""

    changed: dict[Hashable, str]  # with their labels
    unchanged: set[Hashable]

    @classmethod
    def of(cls, plan: Plan, changed: Collection[int]) -> "_Use":
        slots = {index: plan.slots[index] for index in plan.undeclared}
        places: dict[int, Hashable] = {
            i: (plan.regions[slot.region], slot.offset, slot.shape) for i, slot in slots.items()
        }
        labels = {places[i]: slots[i].label for i in slots if i in changed}
        return cls(labels, {*places.values()} - labels.keys())

    def misplaced(self, right: "_Use") -> str | None:
        """An array that it changed instead of one that the right launch changes."""
        wrong = [label for place, label in self.changed.items() if place in right.unchanged]
        return wrong[0] if wrong and self.unchanged & right.changed.keys() else None


@dataclass(eq=False)
class _Camp:
    """The candidates that gave one answer."""

    answer: Answer
    use: _Use
    members: set[Hashable] = field(default_factory=set)


class Referee:
    def __init__(self, contract: Contract, reference: Any = None) -> None:
        self.contract = contract
        self._source = "none" if reference is UNCHECKED else "reference"
        self.expected: Answer | None = None
        if reference is not None:
            self.expected = [] if reference is UNCHECKED else _as_answer(reference)
        hashes = (xxhash.xxh3_64_hexdigest(array.tobytes()) for array in self.expected or ())
        self.reference_digest = " ".join(hashes)
        self._camps: list[_Camp] = []
        self._losers: set[Hashable] = set()  # members of camps that there was no room to keep
        self._uses: dict[Hashable, _Use] = {}
        self._baseline_use: _Use | None = None
        # Until a candidate shows that an update is more than rounding, none need make it.
        self._is_update_real = False
        # Bit-identical answers are judged, and sent from the worker, only once.
        self._accepted: dict[str, _Camp | None] = {}

    @property
    def method(self) -> str:
        if self.expected is not None:
            return self._source if self.expected else "none"
        leader = self._leader()
        return "consensus" if leader and leader.answer and len(leader.members) > 1 else "none"

    @property
    def is_voting(self) -> bool:
        return self.expected is None

    @property
    def answer(self) -> Answer:
        leader = self._leader()
        return self.expected or (leader.answer if leader else [])

    def validate(self, plan: Plan) -> None:
        """Refuse a reference that no run of this plan could match."""
        if self.expected is None or self._source != "reference":
            return
        declared, given = len(plan.results), len(self.expected)
        if not declared <= given <= declared + len(plan.undeclared) or not given:
            raise ValueError(
                f"reference has {given} arrays, but the kernel has {declared} outputs and inouts"
            )
        if given == declared:
            for index, expected in zip(plan.results, self.expected, strict=True):
                slot = plan.slots[index]
                if _fit(expected, slot.shape).shape != slot.shape:
                    raise ValueError(
                        f"reference has shape {expected.shape}, but {slot.label} has {slot.shape}"
                    )

    def check(self, runner: Runner, program: Program, who: Hashable, launches: range) -> float:
        """Launch once per attempt in `launches`, each with other poison. Gives the best time."""
        as_outputs: tuple[int, ...] = ()
        camp = next((camp for camp in self._camps if who in camp.members), None)
        seconds = []
        for attempt in launches:
            outcome = runner.check(program, attempt, self._accepted, as_outputs)
            if outcome.arrays is not None and not as_outputs:
                as_outputs = self._already_right(program, outcome.changed)
                if as_outputs:
                    outcome = runner.check(program, attempt, self._accepted, as_outputs)
            seconds.append(outcome.seconds)
            use = self._uses[who] = _Use.of(program.plan, outcome.changed)
            if label := self._baseline_use and use.misplaced(self._baseline_use):
                raise TrialFailure("memory_error", f"it wrote {label}, and the baseline does not")
            if outcome.arrays is not None:
                self._accepted[outcome.digest] = self._judge(program, outcome.arrays, use, camp)
            joined = self._accepted[outcome.digest]
            if camp and joined and camp is not joined:
                self._refuse_inconsistent(joined.answer, camp)
            camp = camp or joined
        if camp:
            camp.members.add(who)
        self._drop_small_camps()
        return min(seconds)

    def adopt(self, baseline: Hashable) -> None:
        """From now on, the answer that this candidate gave is the right one."""
        self._baseline_use = self._uses[baseline]
        for camp in self._camps:
            if baseline in camp.members:
                self.expected, self._source = camp.answer, "baseline"
                self._camps, self._accepted = [], {}

    def withdraw(self, who: Hashable) -> None:
        for camp in self._camps:
            camp.members.discard(who)

    def outvoted(self) -> set[Hashable]:
        leader = self._leader()
        return self._losers.union(*(camp.members for camp in self._camps if camp is not leader))

    def is_deadlocked(self) -> bool:
        standings = sorted(_standing(camp) for camp in self._camps if camp.members)
        return len(standings) > 1 and standings[-1] == standings[-2]

    def _leader(self) -> _Camp | None:
        return max((camp for camp in self._camps if camp.members), key=_standing, default=None)

    def _judge(
        self, program: Program, arrays: dict[int, np.ndarray], use: _Use, own: _Camp | None
    ) -> _Camp | None:
        if self._source == "none":
            return None
        plan = program.plan
        if plan.results and len(self.expected or plan.results) == len(plan.results):
            arrays = {index: arrays[index] for index in plan.results}
        elif plan.results:  # declared by one kernel of a list, and inferred for another
            arrays = dict(sorted(arrays.items()))
        answer = list(arrays.values())
        if self.expected is not None:
            self._compare(program, arrays)
            return None
        if own:
            self._refuse_inconsistent(answer, own)
            return own
        for camp in sorted(self._camps, key=_standing, reverse=True):
            if not use.misplaced(camp.use) and not self._difference(answer, camp.answer):
                return camp
        self._camps.append(_Camp(answer, use))
        return self._camps[-1]

    def _compare(self, program: Program, arrays: dict[int, np.ndarray]) -> None:
        plan, answer, expected = program.plan, list(arrays.values()), self.expected or []
        labels = [plan.slots[index].label for index in arrays]
        if len(answer) != len(expected):
            changed = ", ".join(labels) or "no array"
            message = f"it changed {changed}, but the {self._source} has {len(expected)} results"
            subsets = itertools.islice(itertools.combinations(answer, len(expected)), 100)
            is_extra = any(not self._difference(part, expected) for part in subsets)
            raise TrialFailure("memory_error" if is_extra else "wrong_result", message)
        for (index, got), wanted, label in zip(arrays.items(), expected, labels, strict=True):
            is_updated = index in plan.in_place
            before, wanted = program.initial(index), _fit(wanted, got.shape)
            held = before if is_updated and self._is_update_real else None
            if problem := self.contract.mismatch(got, wanted, held):
                hint = "; NaN marks an output that was not written" if " nan " in problem else ""
                message = f"{label} differs from the {self._source}: {problem}{hint}"
                raise TrialFailure("wrong_result", message)
            if is_updated and not self._is_update_real and _makes_update(got, wanted, before):
                self._is_update_real = True
                self._accepted.clear()  # so that earlier finalists are judged again

    def _refuse_inconsistent(self, answer: Answer, camp: _Camp) -> None:
        if problem := self._difference(answer, camp.answer):
            raise TrialFailure(
                "wrong_result",
                f"two launches gave different answers: {problem}. It has a race, or it reads or "
                "skips part of an output, which then belongs in inouts",
            )

    def _difference(self, answer: Sequence[np.ndarray], expected: Answer) -> str | None:
        if len(answer) != len(expected):
            return "they changed different arrays"
        pairs = zip(answer, expected, strict=True)
        problems = (self.contract.mismatch(got, _fit(wanted, got.shape)) for got, wanted in pairs)
        return next(filter(None, problems), None)

    def _already_right(self, program: Program, changed: Sequence[int]) -> tuple[int, ...]:
        """With no roles, an array that held the answer beforehand hides whether it was written."""
        plan, expected = program.plan, self.expected or []
        missing = len(expected) - len(plan.results) - len(changed)
        found = []
        for index in reversed(plan.undeclared if missing > 0 else ()):
            before = program.initial(index)
            if index not in changed and any(not self._difference([before], [e]) for e in expected):
                found.append(index)
        return tuple(found[: max(missing, 0)])

    def _drop_small_camps(self) -> None:
        """Each camp holds a whole answer, so their number is bounded."""
        ranked = sorted(self._camps, key=_standing, reverse=True)
        kept = [camp for camp in ranked[:_MOST_CAMPS] if camp.members]
        self._losers.update(*(camp.members for camp in ranked[_MOST_CAMPS:]))
        self._camps = [camp for camp in self._camps if camp in kept]
        self._accepted = {d: c for d, c in self._accepted.items() if c is None or c in kept}


def _standing(camp: _Camp) -> tuple[bool, int]:
    """Candidates that change nothing never outvote one that computes something."""
    return bool(camp.answer), len(camp.members)


def _makes_update(got: np.ndarray, expected: np.ndarray, before: np.ndarray) -> bool:
    """Whether it is far closer to what is expected than the array was to begin with."""
    with np.errstate(all="ignore"):
        sample = (a.flat[:: 1 + a.size // 10_007].astype(complex) for a in (got, before, expected))
        after, start, wanted = sample
        return bool(np.nansum(np.abs(after - wanted)) < np.nansum(np.abs(start - wanted)) / 8)


def _as_answer(reference: Any) -> Answer:
    if callable(reference) and not is_array(reference):
        reference = reference()
    if isinstance(reference, tuple):
        parts = [part for item in reference for part in list(arrays_in(item)) or [item]]
    else:
        parts = list(arrays_in(reference)) or [reference]
    answer = [to_numpy(part) for part in parts]
    for part, array in zip(parts, answer, strict=True):
        if array.dtype.kind in "OUS":
            raise TypeError(
                "reference must be an array, a tuple of arrays, or a function that returns them, "
                f"not {part!r:.80}"
            )
    return answer


def _fit(expected: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A flat or scalar reference may stand for an output of the same size, and the reverse."""
    squeezed = [[n for n in extents if n != 1] for extents in (expected.shape, shape)]
    is_flat = min(expected.ndim, len(shape)) <= 1 and expected.size == np.prod(shape)
    return expected.reshape(shape) if is_flat or squeezed[0] == squeezed[1] else expected
