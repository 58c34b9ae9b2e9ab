"""Searching for a call's config, with short cuts from earlier searches of similar calls."""

import contextlib
import math
import statistics
from collections.abc import Sequence
from typing import Any

from ...core.values import is_number, normalise_fields, to_json
from ...errors import TuningError
from ...space import members
from ...store import StoredChoice
from . import measuring, records
from .call import Invocation
from .choice import Choice
from .measuring import Searched
from .pretuned import FIRST_TRIES

_FINALISTS, _WITNESSES, RANKED = 3, 2, 16
_STILL_HOLDS = 1.25  # times the old best
_NEARBY = 0.4  # doublings, summed over the dimensions
_GOOD_ENOUGH = 1.05  # times the winner
_RECENT = 6  # searches that decide k


def searched(call: Invocation, family: Sequence[StoredChoice], has_failed: bool) -> Choice:
    """Retest old finalists, borrow a nearby shape's winner, or run a full search.

    `has_failed` says that this call's stored choice failed a check, which rules out short cuts.
    """
    options = call.options
    can_compare = options.reference is not None or call.baseline is not None
    before = next((record for record in family if record.call == call.kind), None)
    if has_failed:
        options = options.replace(fresh=True)
    elif before and before.seconds:
        if again := _retested(call, before, can_compare):
            return again
        options = options.replace(fresh=True)
    elif shared := None if call.bucket.sizes else _shared(call, family):
        return shared
    elif options.k != "auto":
        options = options.replace(k=_k_for(options.k, family, least=2 if can_compare else 3))
    options = options.replace(first_tries=call.predicted_configs()[:FIRST_TRIES])
    return remembered(call, measuring.search(call, call.task.space, options), "searched")


def remembered(call: Invocation, found: Searched, how: str, witnesses: Any = ()) -> Choice:
    """Store the outcome of a search as the bucket's record, and return its choice."""
    choice, seconds = found.choice, found.seconds
    by_speed = map(normalise_fields, (choice.config, *found.passed))
    ranking = list({to_json(fields): fields for fields in by_speed}.values())
    details: dict[str, Any] = {
        "how": how,
        "finalists": ranking[:RANKED],  # other sizes of a bucket may need any of them
        # Fast configs tend to share faults, so the slowest are kept to vote on other shapes.
        "witnesses": ranking[_FINALISTS:][-_WITNESSES:] or list(witnesses),
        "members": members.remember(call.candidates),
    }
    if how == "searched":
        enough = (at for at, s in enumerate(seconds, 1) if s < _GOOD_ENOUGH * (choice.seconds or 0))
        needed = next(enough, len(seconds))
        # If only the last try was good enough, more tries might have found better: count double.
        details |= {"tried": len(seconds), "needed": needed * (1 + (1 < needed == len(seconds)))}
    return _stored(call, choice, **details)


def _retested(call: Invocation, before: StoredChoice, can_compare: bool) -> Choice | None:
    """Time the old finalists and any new configs. None if the best has become clearly slower."""
    then, options = before.details, call.options
    added = members.added_since(then.get("members"), call.candidates)
    if added is None or len(added) > options.tries:
        if then["space"] != call.space_digest:
            return None
        added = []
    if not (finalists := call.legal(then["finalists"], most=_FINALISTS)):
        return None
    configs = finalists + added + ([] if can_compare else call.legal(then.get("witnesses", ())))
    with contextlib.suppress(TuningError):
        again = measuring.search(call, configs, options.replace(k=len(configs), fresh=True))
        if (again.choice.seconds or 0) < _STILL_HOLDS * (before.seconds or 0):
            return remembered(call, again, "checked again", then.get("witnesses", ()))
    return None


def _shared(call: Invocation, family: Sequence[StoredChoice]) -> Choice | None:
    """The winner of a nearby shape in the same space, if it passes on this one."""
    timed = [
        record
        for record in family
        if record.seconds
        and record.details.get("space_source") == call.space_source
        and _distance(record.shape, call.shape) <= _NEARBY
    ]
    if not (nearest := min(timed, key=lambda r: _distance(r.shape, call.shape), default=None)):
        return None
    ranking, witnesses = nearest.details["finalists"], nearest.details.get("witnesses", [])
    finalists = call.legal(ranking, most=_FINALISTS)
    if not (choice := measuring.first_that_passes(call, finalists, call.legal(witnesses))[0]):
        return None
    own = normalise_fields(choice.config)
    ranking = [own, *(fields for fields in ranking if fields != own)]
    taken = {"shared_with": nearest.shape, "finalists": ranking, "witnesses": witnesses}
    return _stored(call, choice, how="shared", **taken)


def _stored(call: Invocation, choice: Choice, **details: Any) -> Choice:
    record = records.new(call, choice, **details)
    call.store.write(lambda store: store.add_choice(record))
    return records.choice_of(call, record, choice.config, *record.details["verdicts"].values())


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
    """The mean number of tries that recent searches needed. Missing searches count as `most`."""
    needed = [stored.details["needed"] for stored in family if "needed" in stored.details]
    return min(most, max(least, math.ceil(statistics.mean([*needed, *[most] * _RECENT][:_RECENT]))))
