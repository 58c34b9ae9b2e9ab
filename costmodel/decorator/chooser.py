"""Which config a new call gets, in each mode."""

import contextlib
import dataclasses
import fcntl
import math
import operator
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import TuningError, explain, warn
from ..paths import cache_folder
from ..store import Choice
from ..tune import rank_then_measure
from ..tuning.result import Result, Trial
from ..values import config_key, is_number, normalise_fields
from . import deployed
from .checking import Checker
from .settings import Settings
from .situation import Situation

_FINALISTS, _WITNESSES = 3, 2
_STILL_HOLDS = 1.25  # times the old best
_NEARBY = 0.4  # doublings, summed over the dimensions
_GOOD_ENOUGH = 1.05  # times the winner
_RECENT = 6  # searches that decide k
_PREDICTED = 8  # configs to fall back on
_FATAL = ("runtime_error", "memory_error", "timeout")
_is_locked = [False]


@dataclass(frozen=True)
class Pick:
    config: Any
    seconds: float | None = None  # if it is to be watched
    needs_alignment: bool = False  # beyond the 16 bytes that every key has
    is_final: bool = True


class Chooser:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._has_warned = settings, False

    def choose(self, now: Situation, stream: Any, *, is_stale: bool) -> Pick:
        mode = self._settings.mode
        is_fresh = mode == "tune" and self._settings.options.get("fresh", False)
        if pick := None if is_stale or is_fresh else self._stored(now):
            return pick if mode == "tune" else dataclasses.replace(pick, seconds=None)
        if now.is_capturing(stream):
            return Pick(_unmeasured(now), is_final=False)
        try:
            if mode != "tune":
                return self._untimed(now, mode)
            with _alone(now.key):
                # Another process may have tuned it while this one waited.
                pick = None if is_stale or is_fresh else self._stored(now)
                return pick or _tuned(now, [] if is_fresh else self._known(now, family=now.family))
        except Warning:  # the caller has made warnings errors
            raise
        except Exception as error:
            return Pick(self._fallback(now, error))

    def _stored(self, now: Situation) -> Pick | None:
        known = filter(now.is_for_this_call, self._known(now, call=now.call))
        # One that needs its alignment has beaten the others where it can run.
        for choice in sorted(known, key=lambda choice: "alignments" not in choice.details):
            details, configs = choice.details, now.legal([choice.config])
            is_checked = set(now.checks) <= set(details.get("checks", ()))
            if configs and is_checked and details["code"] == now.code_of(configs[0]):
                needed = details.get("alignments", ())
                if all(map(operator.ge, now.alignments, needed)):
                    return Pick(configs[0], choice.seconds, bool(needed))
        return None

    def _known(self, now: Situation, **match: str) -> list[Choice]:
        """Newest first, and the store's before the file's."""
        stored = now.journal.read(lambda store: store.choices(**match)) or []
        filed = deployed.load(self._settings.winners).choices
        return stored + [c for c in filed if all(getattr(c, n) == v for n, v in match.items())]

    def _untimed(self, now: Situation, mode: str) -> Pick:
        failures: list[Trial] = []
        earlier = [c.config for c in self._known(now, call=now.call) if c.family == now.family]
        if pick := _checked(now, now.legal(earlier), failures):
            return pick
        ranked = now.legal(
            deployed.load(self._settings.winners).ranking(now.name, now.target.model, now.shape)
        )[:_PREDICTED]
        if not ranked and mode == "predict":
            ranked = now.search()._favourites(_PREDICTED, or_any=now.baseline is None)
        if self._settings.options.get("reference") is None:
            pick = next((Pick(config) for config in ranked if now.builds(config)), None)
        else:
            pick = _checked(now, ranked, failures)
        if pick:
            return pick
        if not ranked and now.baseline is not None and not _has_died(now.baseline, failures):
            return Pick(now.baseline)
        cause = "no ranked config passed" if ranked else "no winner is stored"
        cause += ", and there is no baseline" * (now.baseline is None)
        raise TuningError(f"{now.name} cannot run in {mode} mode on {now.shape}: {cause}", failures)

    def _fallback(self, now: Situation, error: Exception) -> Any:
        if now.baseline is None or _has_died(now.baseline, getattr(error, "trials", ())):
            raise error
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"tuning {now.name} failed, so its baseline runs, though it has passed no check. "
                f"{explain(error)}"
            )
        return now.baseline


def _unmeasured(now: Situation) -> Any:
    """While a graph is captured nothing can be checked, because no other work may run."""
    if now.baseline is not None:
        return now.baseline
    ranked = now.search().ask(_PREDICTED)
    return next(filter(now.builds, ranked), ranked[0])


def _has_died(config: Any, trials: Sequence[Trial]) -> bool:
    """One that crashed or hung in the worker would do the same to the application."""
    return any(t.status in _FATAL and config_key(t.config) == config_key(config) for t in trials)


def _checked(
    now: Situation, configs: Sequence[Any], failures: list[Trial], witnesses: Sequence[Any] = ()
) -> Pick | None:
    """The first that passes. `failures` gets those that do not."""
    if not configs:
        return None
    with Checker(now, configs) as checker:
        config = checker.first_that_passes(witnesses)
        failures += checker.failures
        return None if config is None else Pick(config, None, checker.needs_alignment(config))


def _tuned(now: Situation, family: Sequence[Choice]) -> Pick:
    options = now.options | {"baseline": now.baseline}
    can_compare = options["reference"] is not None or now.baseline is not None
    if can_compare and (pick := _realigned(now, family)):
        return pick
    before = next((choice for choice in family if choice.call == now.call), None)
    if before and before.seconds:
        finalists = now.legal(before.details["finalists"])
        options["fresh"] = True
        all_of_them: dict[str, Any] = options | {"k": len(finalists)}
        if finalists and before.details["space"] == now.space_digest:
            with contextlib.suppress(TuningError):
                again = rank_then_measure(now.factory, finalists, **all_of_them)
                if again.best.seconds < _STILL_HOLDS * before.seconds:
                    return _remember(now, again, "checked again")
    elif shared := _shared(now, family):
        return shared
    else:
        options["k"] = _k_for(options.get("k", 10), family, least=2 if can_compare else 3)
    return _remember(now, rank_then_measure(now.factory, now.space, **options), "searched")


def _realigned(now: Situation, family: Sequence[Choice]) -> Pick | None:
    """A winner that needs some array's alignment may not need that of the one that differs."""
    for choice in filter(now.is_for_this_call, family):
        if not all(map(operator.ge, now.alignments, choice.details.get("alignments", ()))):
            pick = _checked(now, now.legal([choice.config]), [])
            return pick and _store(now, pick, how="shared", shared_with=choice.shape)
    return None


def _remember(now: Situation, result: Result, how: str) -> Pick:
    best = result.best
    passed = sorted((t for t in result.trials if t.seconds), key=lambda trial: trial.seconds or 0)
    by_speed = [normalise_fields(c) for c in (best.config, *(t.config for t in passed))]
    ranked = [t.seconds or math.inf for t in result.trials if t != result.baseline]
    needed = next(
        (i for i, s in enumerate(ranked, 1) if s < _GOOD_ENOUGH * best.seconds), len(ranked)
    )
    pick = Pick(best.config, best.seconds)
    if now.is_over_aligned:
        with Checker(now, [best.config]) as checker:
            pick = Pick(best.config, best.seconds, checker.needs_alignment(best.config))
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
    return _store(now, pick, **details)


def _shared(now: Situation, family: Sequence[Choice]) -> Pick | None:
    """The winner of a nearby shape in the same space, if it passes on this one."""
    timed = [
        choice
        for choice in family
        if choice.seconds
        and choice.details.get("space_source") == now.space_source
        and _distance(choice.shape, now.shape) <= _NEARBY
    ]
    if not timed:
        return None
    nearest = min(timed, key=lambda choice: _distance(choice.shape, now.shape))
    finalists, witnesses = (now.legal(nearest.details[n]) for n in ("finalists", "witnesses"))
    pick = _checked(now, finalists, [], witnesses)
    return pick and _store(now, pick, how="shared", shared_with=nearest.shape)


def _store(now: Situation, pick: Pick, **details: Any) -> Pick:
    choice = now.as_choice(pick.config, pick.seconds, pick.needs_alignment, **details)
    now.journal.write(lambda store: store.add_choice(choice))
    return pick


def _distance(shape: dict[str, Any], other: dict[str, Any]) -> float:
    total = 0.0
    for name in shape.keys() | other.keys():
        one, two = shape.get(name), other.get(name)
        if is_number(one) and is_number(two) and one > 0 < two:  # type: ignore[operator]
            total += abs(math.log2(one / two))  # type: ignore[operator]
        elif one != two:
            return math.inf
    return total


def _k_for(most: int, family: Sequence[Choice], least: int) -> int:
    """As many tries as the recent searches needed. Until there are enough, they count as `most`."""
    needed = [choice.details["needed"] for choice in family if "needed" in choice.details]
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
