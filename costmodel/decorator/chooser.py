"""Which config a new call gets, in each mode."""

import contextlib
import fcntl
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import TuningError, explain, warn
from ..paths import cache_folder
from ..store import Choice
from ..tune import rank_then_measure
from ..tuning.result import Result
from ..values import is_number, normalise_fields
from . import deployed
from .checking import first_that_passes
from .settings import Settings
from .situation import Situation

_FINALISTS = 3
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
    device: str
    uses_torch: bool
    seconds: float | None = None  # if it is to be watched
    is_final: bool = True


class Chooser:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._has_warned = settings, False

    def choose(self, args: Any, kwargs: Any, stream: Any, *, is_stale: bool) -> Pick:
        now, mode = Situation(self._settings, args, kwargs), self._settings.mode
        where = now.device, now.uses_torch
        if found := None if is_stale else self._stored(now):
            return Pick(found[0], *where, found[1] if mode == "tune" else None)
        if now.is_capturing(stream):
            return Pick(
                now.baseline if now.baseline is not None else now.search().ask(1)[0],
                *where,
                is_final=False,
            )
        try:
            if mode != "tune":
                return Pick(self._untimed(now, mode), *where)
            with _alone(now.key):
                # Another process may have tuned it while this one waited.
                config, seconds = (None if is_stale else self._stored(now)) or self._tuned(now)
            return Pick(config, *where, seconds)
        except Warning:  # the caller has made warnings errors
            raise
        except Exception as error:
            return Pick(self._fallback(now, error), *where)

    def _stored(self, now: Situation) -> tuple[Any, float | None] | None:
        for choice in self._known(now, call=now.call):
            for config in now.legal([choice.config] if choice.key == now.key else []):
                is_checked = now.reference_code in (None, choice.details.get("reference"))
                if is_checked and choice.details["code"] == now.code_of(config):
                    return config, choice.seconds
        return None

    def _known(self, now: Situation, **match: str) -> list[Choice]:
        """Newest first, and the store's before the file's."""
        stored = now.journal.read(lambda store: store.choices(**match)) or []
        filed = deployed.load(self._settings.winners).choices
        return stored + [c for c in filed if all(getattr(c, n) == v for n, v in match.items())]

    def _untimed(self, now: Situation, mode: str) -> Any:
        earlier = [c.config for c in self._known(now, call=now.call) if c.family == now.family]
        if earlier and (config := first_that_passes(now, now.legal(earlier))) is not None:
            return config
        ranked = now.legal(
            deployed.load(self._settings.winners).ranking(now.name, now.target.model, now.shape)
        )[:_PREDICTED]
        if not ranked and mode == "predict":
            ranked = now.search()._favourites(_PREDICTED, or_any=now.baseline is None)
        if ranked and self._settings.options.get("reference") is None:
            return next((config for config in ranked if now.code_of(config)), ranked[0])
        if (config := first_that_passes(now, ranked)) is not None:
            return config
        if ranked or now.baseline is None:
            cause = (
                "no ranked config passed"
                if ranked
                else "no winner is stored, and there is no baseline"
            )
            raise TuningError(f"{now.name} cannot run in {mode} mode on {now.shape}: {cause}")
        return now.baseline

    def _tuned(self, now: Situation) -> tuple[Any, float | None]:
        family, options = self._known(now, family=now.family), dict(now.options)
        options["baseline"] = now.baseline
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
        elif (shared := _shared(now, family)) is not None:
            return shared, None
        else:
            can_compare = options["reference"] is not None or now.baseline is not None
            options["k"] = _k_for(options.get("k", 10), family, least=2 if can_compare else 3)
        return _remember(now, rank_then_measure(now.factory, now.space, **options), "searched")

    def _fallback(self, now: Situation, error: Exception) -> Any:
        trials = [
            t
            for t in getattr(error, "trials", ())
            if t.config is now.baseline or t.config == now.baseline
        ]
        # A baseline that crashed or hung in the worker would do the same to the application.
        if now.baseline is None or any(trial.status in _FATAL for trial in trials):
            raise error
        if not self._has_warned:
            self._has_warned = True
            warn(f"tuning {now.name} failed, so its baseline runs unchecked. {explain(error)}")
        return now.baseline


def _remember(now: Situation, result: Result, how: str) -> tuple[Any, float]:
    best = result.best
    passed = sorted((t for t in result.trials if t.seconds), key=lambda trial: trial.seconds or 0)
    finalists = [normalise_fields(c) for c in (best.config, *(t.config for t in passed))]
    ranked = [t.seconds or math.inf for t in result.trials if t != result.baseline]
    needed = next(
        (i for i, s in enumerate(ranked, 1) if s < _GOOD_ENOUGH * best.seconds), len(ranked)
    )
    details: dict[str, Any] = {
        "how": how,
        "finalists": finalists[: 1 + _FINALISTS],
        "check": result.check,
    }
    if how == "searched":
        # If it took the very last try, more might have found better.
        details |= {"tried": len(ranked), "needed": needed * (1 + (1 < needed == len(ranked)))}
    choice = now.as_choice(best.config, best.seconds, **details)
    now.journal.write(lambda store: store.add_choice(choice))
    return best.config, best.seconds


def _shared(now: Situation, family: Sequence[Choice]) -> Any:
    """The winner of a nearby shape, if it passes on this one."""
    timed = [c for c in family if c.seconds and _distance(c.shape, now.shape) <= _NEARBY]
    if not timed:
        return None
    nearest = min(timed, key=lambda choice: _distance(choice.shape, now.shape))
    config = first_that_passes(now, now.legal(nearest.details["finalists"]))
    if config is not None:
        choice = now.as_choice(config, None, how="shared", shared_with=nearest.shape)
        now.journal.write(lambda store: store.add_choice(choice))
    return config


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
