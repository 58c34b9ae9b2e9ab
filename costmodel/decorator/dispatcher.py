"""Which config a new call gets, in each mode."""

import contextlib
import dataclasses
import fcntl
import math
import operator
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import TuningError, explain, warn
from ..measure.trial import Trial
from ..paths import cache_folder
from ..store import StoredChoice
from ..tune import tune
from ..tuning.result import Result
from ..values import config_key, is_number, normalise_fields
from . import deployed
from .checking import first_that_passes
from .invocation import Choice, Invocation
from .settings import Settings

_FINALISTS, _WITNESSES = 3, 2
_STILL_HOLDS = 1.25  # times the old best
_NEARBY = 0.4  # doublings, summed over the dimensions
_GOOD_ENOUGH = 1.05  # times the winner
_RECENT = 6  # searches that decide k
_PREDICTED = 8  # configs to fall back on
_FATAL = ("runtime_error", "memory_error", "timeout")
_is_locked = [False]


class Dispatcher:
    """It takes a stored choice, or else predicts, checks or tunes, as the mode says."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._has_warned = settings, False

    def choose(self, now: Invocation, stream: Any, *, is_stale: bool) -> Choice:
        mode = self._settings.mode
        is_fresh = mode == "tune" and self._settings.options.fresh
        if choice := None if is_stale or is_fresh else self._stored(now):
            return choice if mode == "tune" else dataclasses.replace(choice, seconds=None)
        if now.is_capturing(stream):
            return Choice(_unmeasured(now), is_final=False, why="a graph is being captured")
        try:
            if mode != "tune":
                return self._untimed(now, mode)
            with _alone(now.key):
                # Another process may have tuned it while this one waited.
                choice = None if is_stale or is_fresh else self._stored(now)
                family = [] if is_fresh or choice else self._known(now, family=now.family)
                return choice or _tuned(now, family)
        except Warning:  # the caller has made warnings errors
            raise
        except Exception as error:
            return Choice(self._fallback(now, error), why="it is the baseline, and tuning failed")

    def _stored(self, now: Invocation) -> Choice | None:
        known = filter(now.is_for_this_call, self._known(now, call=now.call))
        # One that needs its alignment has beaten the others where it can run.
        for stored in sorted(known, key=lambda stored: "alignments" not in stored.details):
            details, configs = stored.details, now.legal([stored.config])
            is_checked = set(now.checks) <= set(details.get("checks", ()))
            if configs and is_checked and details["code"] == now.code_of(configs[0]):
                needed = details.get("alignments", ())
                if all(map(operator.ge, now.alignments, needed)):
                    return Choice(configs[0], stored.seconds, bool(needed), why="it is stored")
        return None

    def _known(self, now: Invocation, **match: str) -> list[StoredChoice]:
        """Newest first, and the store's before the file's."""
        stored = now.store.read(lambda store: store.choices(**match)) or []
        filed = deployed.load(self._settings.winners).choices
        return stored + [c for c in filed if all(getattr(c, n) == v for n, v in match.items())]

    def _untimed(self, now: Invocation, mode: str) -> Choice:
        earlier = [c.config for c in self._known(now, call=now.call) if c.family == now.family]
        choice, failures = first_that_passes(now, now.legal(earlier))
        if choice:
            return choice
        selected = deployed.load(self._settings.winners)
        ranked = now.legal(selected.ranking(now.name, now.target.model, now.shape))[:_PREDICTED]
        is_checked = self._settings.options.reference is not None
        if not ranked and mode == "predict":
            known = (ranker := now.ranker()).prediction
            ranked = ranker.favourites(_PREDICTED * bool(known or now.baseline is None))
            # A guess from other kernels takes a baseline's place only if it gives the same answer.
            is_checked |= bool(known and not known.is_of_kernel and now.baseline is not None)
        if not is_checked:
            choice = next((Choice(c, why="it ranks first") for c in ranked if now.builds(c)), None)
        else:
            choice, more = first_that_passes(now, ranked)
            failures += more
        if choice:
            return choice
        if not ranked and now.baseline is not None and not _has_died(now.baseline, failures):
            return Choice(now.baseline, why="it is the baseline, and nothing is ranked")
        cause = "no ranked config passed" if ranked else "no winner is stored"
        cause += ", and there is no baseline" * (now.baseline is None)
        raise TuningError(f"{now.name} cannot run in {mode} mode on {now.shape}: {cause}", failures)

    def _fallback(self, now: Invocation, error: Exception) -> Any:
        if now.baseline is None or _has_died(now.baseline, getattr(error, "trials", ())):
            raise error
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"tuning {now.name} failed, so its baseline runs, though it has passed no check. "
                f"{explain(error)}"
            )
        return now.baseline


def _unmeasured(now: Invocation) -> Any:
    """While a graph is captured nothing can be checked, because no other work may run."""
    if now.baseline is not None:
        return now.baseline
    ranked = now.ranker().ask(_PREDICTED)
    return next(filter(now.builds, ranked), ranked[0])


def _has_died(config: Any, trials: Sequence[Trial]) -> bool:
    """One that crashed or hung in the worker would do the same to the application."""
    return any(t.status in _FATAL and config_key(t.config) == config_key(config) for t in trials)


def _tuned(now: Invocation, family: Sequence[StoredChoice]) -> Choice:
    options = now.options
    can_compare = options.reference is not None or now.baseline is not None
    if can_compare and (choice := _realigned(now, family)):
        return choice
    before = next((stored for stored in family if stored.call == now.call), None)
    if before and before.seconds:
        finalists = now.legal(before.details["finalists"])
        options = options.replace(fresh=True)
        if finalists and before.details["space"] == now.space_digest:
            with contextlib.suppress(TuningError):
                again = tune(now.factory, finalists, options.replace(k=len(finalists)))
                if again.best.seconds < _STILL_HOLDS * before.seconds:
                    return _remember(now, again, "checked again")
    elif shared := _shared(now, family):
        return shared
    elif options.k != "auto":
        options = options.replace(k=_k_for(options.k, family, least=2 if can_compare else 3))
    return _remember(now, tune(now.factory, now.space, options), "searched")


def _realigned(now: Invocation, family: Sequence[StoredChoice]) -> Choice | None:
    """A winner that needs some array's alignment may not need that of the one that differs."""
    for stored in filter(now.is_for_this_call, family):
        if not all(map(operator.ge, now.alignments, stored.details.get("alignments", ()))):
            choice = first_that_passes(now, now.legal([stored.config]))[0]
            return choice and _store(now, choice, how="shared", shared_with=stored.shape)
    return None


def _remember(now: Invocation, result: Result, how: str) -> Choice:
    best = result.best
    passed = sorted((t for t in result.trials if t.seconds), key=lambda trial: trial.seconds or 0)
    by_speed = [normalise_fields(c) for c in (best.config, *(t.config for t in passed))]
    ranked = [t.seconds or math.inf for t in result.trials if t != result.baseline]
    needed = next(
        (i for i, s in enumerate(ranked, 1) if s < _GOOD_ENOUGH * best.seconds), len(ranked)
    )
    if is_bound := now.is_over_aligned:
        with now.task_for([best.config]).measurer() as measurer:
            is_bound = measurer.needs_alignment(best.config)
    choice = Choice(best.config, best.seconds, is_bound, why="it has won a search")
    details: dict[str, Any] = {
        "how": how,
        "finalists": by_speed[: 1 + _FINALISTS],
        # Fast configs tend to take the same short cuts, so the slowest have a vote on other shapes.
        "witnesses": by_speed[1 + _FINALISTS :][-_WITNESSES:],
        "check": result.check,
    }
    if how == "searched":
        # If it took the very last try, more might have found better.
        details |= {"tried": len(ranked), "needed": needed * (1 + (1 < needed == len(ranked)))}
    return _store(now, choice, **details)


def _shared(now: Invocation, family: Sequence[StoredChoice]) -> Choice | None:
    """The winner of a nearby shape in the same space, if it passes on this one."""
    timed = [
        stored
        for stored in family
        if stored.seconds
        and stored.details.get("space_source") == now.space_source
        and _distance(stored.shape, now.shape) <= _NEARBY
    ]
    if not timed:
        return None
    nearest = min(timed, key=lambda stored: _distance(stored.shape, now.shape))
    finalists, witnesses = (now.legal(nearest.details[n]) for n in ("finalists", "witnesses"))
    choice = first_that_passes(now, finalists, witnesses)[0]
    return choice and _store(now, choice, how="shared", shared_with=nearest.shape)


def _store(now: Invocation, choice: Choice, **details: Any) -> Choice:
    stored = now.stored_as(choice, **details)
    now.store.write(lambda store: store.add_choice(stored))
    return choice


def _distance(shape: dict[str, Any], other: dict[str, Any]) -> float:
    total = 0.0
    for name in shape.keys() | other.keys():
        one, two = shape.get(name), other.get(name)
        if is_number(one) and is_number(two) and one > 0 < two:  # type: ignore[operator]
            total += abs(math.log2(one / two))  # type: ignore[operator]
        elif one != two:
            return math.inf
    return total


def _k_for(most: int, family: Sequence[StoredChoice], least: int) -> int:
    """As many tries as the recent searches needed. Until there are enough, they count as `most`."""
    needed = [stored.details["needed"] for stored in family if "needed" in stored.details]
    return min(most, max(least, math.ceil(statistics.mean([*needed, *[most] * _RECENT][:_RECENT]))))


@contextlib.contextmanager
def _alone(key: str) -> Iterator[None]:
    """Among this host's processes. A lock ends with its holder, and may be done without."""
    with contextlib.ExitStack() as stack:
        if not _is_locked[0]:
            with contextlib.suppress(OSError):
                (folder := cache_folder() / "locks").mkdir(parents=True, exist_ok=True)
                fcntl.lockf(stack.enter_context(open(folder / key[:2], "w")), fcntl.LOCK_EX)
            _is_locked[0] = True
            stack.callback(_is_locked.__setitem__, 0, False)
        yield
