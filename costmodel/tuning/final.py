"""Choosing the winner: the finalists are checked again and retested side by side."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import OutOfBudget
from ..measure.timing import TIE, Lane, Timing, fastest, race
from .bench import Bench
from .ledger import Entry, Ledger
from .vetting import Vetting

_ALWAYS, _MOST = 3, 8  # finalists
_IN_REACH, _CLOSE = 4.0, 1.1  # times the best
_SENTINEL_REACH = 20.0
_WAIT_S = 0.02  # what waiting for a core can add to every sample, however short the kernel
_DRIFT = 1.25
_MOST_RACES = 3
_FEWEST_CHECKS, _MOST_CHECKS, _CHECKS_S = 4, 32, 0.04  # the last is of the kernel's own time
_LONGEST_CHECKS_S = 0.5  # on the clock, since comparing may take far longer than a launch


@dataclass(frozen=True)
class Verdict:
    winner: Entry
    ties: list[Entry]
    speedup: float | None


class Final:
    def __init__(self, bench: Bench, ledger: Ledger, vetting: Vetting, deadline: float) -> None:
        self.notes: list[str] = []
        self._bench, self._ledger, self._vetting = bench, ledger, vetting
        self._deadline = deadline
        self._races = 0
        self._champion: list[Entry] = []  # the leader of the last race, if there was one

    def decide(self) -> Verdict | None:
        """None if no config is left standing."""
        self._bench.mark_slow_spells(self._ledger)
        while finalists := self._finalists():
            lanes = self._race(finalists)
            if lanes is None or not all(entry.passed for entry in finalists):
                continue
            verdict = self._judge(finalists, lanes)
            ties_hold = all(self._is_late() or self._passes(tie) for tie in verdict.ties)
            if ties_hold and self._passes(verdict.winner, is_winner=True):
                return verdict
        return None

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def _finalists(self) -> list[Entry]:
        ranked = self._ledger.ranked()
        if not ranked:
            return []
        best_s = ranked[0].seconds
        chosen: list[Entry] = []
        for place, entry in enumerate(ranked):
            assert entry.timing
            reach_s = (_IN_REACH if place < _ALWAYS else _CLOSE) * best_s
            is_doubtful = (
                entry.timing.disturbed and min(entry.timing.samples) < 2 * best_s + _WAIT_S
            )
            if len(chosen) < _MOST and (entry.seconds < reach_s or is_doubtful):
                chosen.append(entry)
        # The earliest trial shows whether the device has changed speed since.
        early = [
            entry for entry in self._ledger.distinct() if entry.seconds < _SENTINEL_REACH * best_s
        ]
        fresh = [entry for entry in early if not entry.is_resumed]
        baseline = [entry for entry in ranked if entry.is_baseline]
        champion = [entry for entry in self._champion if entry.passed]
        return list(dict.fromkeys(chosen + (champion or early[:1] + fresh[:1]) + baseline))

    def _race(self, finalists: list[Entry]) -> dict[Entry, Lane] | None:
        """None if the finalists must be chosen again. Empty if there was no time for it."""
        bench, lanes, contended = self._bench, {}, False
        bench.nursery.deadline = self._deadline
        with contextlib.suppress(OutOfBudget):
            if self._is_late():
                raise OutOfBudget
            bench.prepare(finalists)
            if not all([self._passes(entry, launches=2) for entry in finalists]):  # noqa: C419
                return None
            for entry in finalists:
                assert entry.program and entry.timing
                lanes[entry] = Lane(entry.program, entry.seconds, entry.timing.batch)
            with bench.stopwatch("timing"):
                contended = race(bench.runner, list(lanes.values()), self._deadline)
        if failed := {entry: lane.failure for entry, lane in lanes.items() if lane.failure}:
            for entry, failure in failed.items():
                with bench.blaming(entry):
                    raise failure
                self._record(entry)
            return None
        if not lanes or not all(lane.times for lane in lanes.values()):
            self._note("budget_s left no time for a retest, so the times are the first ones")
            return {}
        if contended:
            self._note("other programs kept the device busy during the retest")
        return None if self._take_times(lanes, contended) else lanes

    def _take_times(self, lanes: dict[Entry, Lane], contended: bool) -> bool:
        """Replace the finalists' first times. Returns whether another race is called for."""
        lead, gain = fastest(list(lanes.values())), 1.0
        for entry, lane in lanes.items():
            first_s = entry.seconds
            entry.details.setdefault("first_seconds", first_s)
            entry.timing = Timing(lane.times_beside(lead), lane.batch, None, contended)
            gain = max(gain, first_s / entry.seconds)
            self._ledger.update(entry)
            if lane is lead:
                self._champion = [entry]
        self._races += 1
        if self._races >= _MOST_RACES or self._is_late():
            return False
        if gain > _DRIFT and self._races == 1:
            self._retime(lanes, gain)
        # A time from a quieter moment may now look better than the leader's.
        bar_s = self._champion[0].seconds * (_CLOSE if gain > _DRIFT else 1 - TIE)
        return any(entry.seconds < bar_s for entry in self._ledger.distinct() if entry not in lanes)

    def _retime(self, raced: dict[Entry, Lane], gain: float) -> None:
        """The device got faster. Time again the trials of its slow start, and any that may win."""
        bench, best_s = self._bench, self._ledger.ranked()[0].seconds
        was_slow = True
        with contextlib.suppress(OutOfBudget):
            for entry in self._ledger.distinct():
                first_s, reach = entry.seconds, _SENTINEL_REACH if was_slow else _CLOSE
                if entry in raced or first_s > reach * gain * best_s or self._is_late():
                    continue
                bench.prepare([entry])
                with bench.blaming(entry), bench.stopwatch("timing"):
                    if entry.program:
                        entry.timing = bench.timer.time(entry.program, first_s, best_s)
                entry.job = entry.program = None
                self._record(entry)
                self._note("the device changed speed, so earlier trials were timed again")
                was_slow &= first_s > _CLOSE * entry.seconds

    def _judge(self, finalists: list[Entry], lanes: dict[Entry, Lane]) -> Verdict:
        if lanes:
            lead = fastest(list(lanes.values()))
            winner = next(entry for entry, lane in lanes.items() if lane is lead)
            level = [entry for entry, lane in lanes.items() if not lead.beats(lane)]
        else:
            winner = finalists[0]
            level = [entry for entry in finalists if not _is_clearly_slower(entry, winner)]
        baseline = next((entry for entry in finalists if entry.is_baseline), None)
        if baseline and baseline in level:
            winner = baseline
        speedup = baseline.seconds / winner.seconds if baseline else None
        return Verdict(winner, [entry for entry in level if entry is not winner], speedup)

    def _passes(self, entry: Entry, launches: int | None = None, is_winner: bool = False) -> bool:
        """Check again, many times, for a race shows only now and then."""
        bench = self._bench
        if launches is None:
            bench.nursery.deadline = math.inf  # no winner goes unchecked, whatever the budget
            launches = min(_MOST_CHECKS, max(_FEWEST_CHECKS, int(_CHECKS_S / entry.seconds)))
            launches = 1 if self._is_late() else launches
        bench.prepare([entry])
        with bench.blaming(entry):
            if entry.program:
                bench.check(entry, _attempts(launches))
                if is_winner:
                    self._vetting.vet(bench, entry)
        self._record(entry)
        return entry.passed

    def _record(self, entry: Entry) -> None:
        self._ledger.update(entry)
        self._bench.count_votes(self._ledger)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def _attempts(most: int) -> Iterator[int]:
    """They follow a trial's own two. The clock leaves at least one of each kind of poison."""
    closing = time.monotonic() + _LONGEST_CHECKS_S
    for done in range(most):
        if done >= 2 and time.monotonic() > closing:
            return
        yield 2 + done


def _is_clearly_slower(entry: Entry, other: Entry) -> bool:
    assert entry.timing and other.timing
    return entry.timing.estimate.low > other.timing.estimate.high * (1 + TIE)
