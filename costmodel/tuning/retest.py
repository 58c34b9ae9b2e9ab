"""Choosing the winner: the finalists are checked again and timed side by side."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator

from ..errors import OutOfBudget
from ..measure.measurer import Measurer
from ..measure.timing.timer import TIE, TURNS_TO_TELL, Finalist, Timing, fastest
from ..measure.trial import noted, timed, timing_of
from .log import TrialLog

_ALWAYS, _MOST = 3, 8  # finalists
_IN_REACH, _CLOSE = 4.0, 1.1  # times the best
_SENTINEL_REACH = 20.0  # times the best; a slower trial is too dear to time just to detect drift
_WAIT_S = 0.02  # what waiting for a core can add to every sample, however short the kernel
_DRIFT = 1.25  # a finalist that got this much faster shows that the device changed speed
# The lead that beats the stored winner after a second round, and one that does so at once.
_INCUMBENT_MARGIN, _CLEAR_MARGIN = 0.05, 0.5
_MOST_ROUNDS = 3
_FEWEST_CHECKS, _MOST_CHECKS, _CHECKS_S = 4, 32, 0.04  # the last is in kernel time
# Limits in wall time, since comparing may take far longer than a launch.
_LONGEST_CHECKS_S, _BRIEF_CHECKS_S = 0.5, 0.05
_CHANGED_SPEED = "the device changed speed, so earlier trials were timed again"
logger = logging.getLogger(__name__)


class Retest:
    """Picks the winner among the trials in `log`, by key, and records its findings there."""

    def __init__(self, measurer: Measurer, log: TrialLog, deadline: float, is_brief: bool) -> None:
        self.notes: list[str] = []
        self._is_brief = is_brief
        self._measurer, self._log, self._deadline = measurer, log, deadline
        self._rounds = self._upsets = 0
        self._leader = ""  # the key of the last round's fastest, if there was a round

    def run(self) -> list[str]:
        """The winner and then its ties; nothing if no config is left standing."""
        log = self._log
        log.mark_disturbed(self._measurer.was_slow)
        while keys := self._finalists():
            logger.info("retesting %s", [log.trials[key].config for key in keys])
            finalists = self._round(keys)
            if finalists is None or not all(log.trials[key].seconds for key in keys):
                continue
            winner, *ties = self._winner_and_ties(keys, finalists)
            if self._is_narrow_upset([winner, *ties], finalists):
                continue
            ties = [] if self._is_brief else ties
            ties_hold = all(self._is_late() or self._passes(tie) for tie in ties)
            if ties_hold and self._passes(winner, as_winner=True):
                return [winner, *ties]
        return []

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def _finalists(self) -> list[str]:
        log, chosen = self._log, []  # type: ignore[var-annotated]
        if not (ranked := log.ranked()):
            return []
        best_s = log.seconds(ranked[0])
        for rank, key in enumerate(ranked):
            trial, reach_s = log.trials[key], (_IN_REACH if rank < _ALWAYS else _CLOSE) * best_s
            is_doubtful = trial.disturbed and min(trial.samples) < 2 * best_s + _WAIT_S
            if len(chosen) < _MOST and (log.seconds(key) < reach_s or is_doubtful):
                chosen.append(key)
        # The earliest trial shows whether the device has changed speed since.
        early = [key for key in log.twins if log.seconds(key) < _SENTINEL_REACH * best_s]
        fresh = [key for key in early if not log.trials[key].resumed]
        favoured = [key for key in self._favoured() if key in ranked]
        control = [self._leader] if self._leader in ranked else fresh[:1]
        return list(dict.fromkeys(chosen + control + favoured))

    def _favoured(self) -> list[str]:
        return list(map(self._log.original, self._log.favoured))

    def _round(self, keys: list[str]) -> dict[str, Finalist] | None:
        """Check and time the finalists once.

        Returns None if they must be chosen again, and an empty dict if the budget left no time.
        """
        measurer, log, finalists, contended = self._measurer, self._log, {}, False
        measurer.stop_at(self._deadline)
        with contextlib.suppress(OutOfBudget):
            if self._is_late():
                raise OutOfBudget
            for trial in measurer.build([log.trials[key] for key in keys]):
                log.record(trial)
            fresh = {key for key, t in log.trials.items() if t.seconds and not t.resumed}
            due = [key for key in keys if not (self._is_brief and key in fresh)]
            if not all([self._passes(key, launches=2) for key in due]):  # noqa: C419
                return None
            found, contended = measurer.time_in_turns([log.trials[key] for key in keys])
            finalists = dict(zip(keys, found, strict=True))
        if failures := {key: one.failure for key, one in finalists.items() if one.failure}:
            for key, failure in failures.items():
                log.record(measurer.reject(log.trials[key], failure))
            return None
        if not finalists or min(len(one.times) for one in finalists.values()) < TURNS_TO_TELL:
            self.notes.append("budget_s left no time for a retest, so the times are the first ones")
            return {}
        if contended:
            self.notes.append("other programs kept the device busy during the retest")
        return None if self._take_times(finalists, contended) else finalists

    def _take_times(self, finalists: dict[str, Finalist], contended: bool) -> bool:
        """Replace the finalists' first times. Returns whether another round is called for."""
        log, lead, gain = self._log, fastest(list(finalists.values())), 1.0
        for key, finalist in finalists.items():
            trial, first_s = log.trials[key], log.seconds(key)
            trial = noted(trial, first_seconds=trial.details.get("first_seconds", first_s))
            timing = Timing(finalist.times_beside(lead), finalist.batch, None, contended)
            log.record(timed(trial, timing))
            gain = max(gain, first_s / log.seconds(key))
        [self._leader] = (key for key in finalists if finalists[key] is lead)
        self._rounds += 1
        if self._rounds >= _MOST_ROUNDS or self._is_late():
            return False
        others = [key for key in log.twins if key not in finalists]
        if gain > _DRIFT and self._rounds == 1:
            self._time_again(others, gain)
        # A time from a quieter moment may now look better than the leader's.
        bar_s = log.seconds(self._leader) * (_CLOSE if gain > _DRIFT else 1 - TIE)
        return any(log.seconds(key) < bar_s for key in others)

    def _time_again(self, keys: list[str], gain: float) -> None:
        """The device got faster. Time again the trials of its slow start, and any that may win."""
        log, best_s, was_slow = self._log, self._log.seconds(self._log.ranked()[0]), True
        with contextlib.suppress(OutOfBudget):
            for key in keys:
                first_s, reach = log.seconds(key), _SENTINEL_REACH if was_slow else _CLOSE
                if first_s <= reach * gain * best_s and not self._is_late():
                    log.record(self._measurer.time_again(log.trials[key], best_s))
                    self.notes.append(_CHANGED_SPEED)
                    was_slow &= first_s > _CLOSE * log.seconds(key)

    def _winner_and_ties(self, keys: list[str], finalists: dict[str, Finalist]) -> list[str]:
        """The winner and then its ties. The baseline or the stored winner wins a tie."""
        favoured, incumbent = self._favoured(), self._log.original(self._log.incumbent or "")
        margins = {key: _INCUMBENT_MARGIN if key == incumbent else TIE for key in keys}
        winner = self._leader if finalists else keys[0]
        if finalists:
            level = [k for k in keys if not finalists[winner].beats(finalists[k], margins[k])]
        else:
            times = {key: timing_of(self._log.trials[key]).estimate for key in keys}
            # One stray sample widens the interval of a few, and must not make a slow config a tie.
            bar_s = min(times[winner].high, _CLOSE * times[winner].median)
            level = [k for k in keys if times[k].low <= bar_s * (1 + margins[k])]
        return sorted(level, key=[*favoured, winner, *keys].index)

    def _is_narrow_upset(self, level: list[str], finalists: dict[str, Finalist]) -> bool:
        """Whether the stored winner has lost for the first time, by a margin noise can explain."""
        incumbent = self._log.original(self._log.incumbent or "")
        if incumbent in level or incumbent not in finalists or self._is_late():
            return False
        self._upsets += 1
        is_narrow = not finalists[self._leader].beats(finalists[incumbent], _CLEAR_MARGIN)
        return is_narrow and self._upsets == 1

    def _passes(self, key: str, launches: int | None = None, as_winner: bool = False) -> bool:
        """Check a trial again, many times, since a data race shows only now and then."""
        if not (trial := self._log.trials[key]).seconds:
            return False
        if launches is None:
            self._measurer.stop_at(math.inf)  # no winner goes unchecked, whatever the budget
            launches = min(_MOST_CHECKS, max(_FEWEST_CHECKS, int(_CHECKS_S / trial.seconds)))
            launches = 1 if self._is_late() else launches
        attempts = _attempts(launches, _BRIEF_CHECKS_S if self._is_brief else _LONGEST_CHECKS_S)
        checked = self._measurer.check(trial, attempts, as_winner=as_winner)
        return bool(self._log.record(checked).seconds)


def _attempts(most: int, most_s: float) -> Iterator[int]:
    """Attempt numbers after a trial's first two. The time limit leaves one for each poison."""
    closing = time.monotonic() + most_s
    for done in range(most):
        if done >= 2 and time.monotonic() > closing:
            return
        yield 2 + done
