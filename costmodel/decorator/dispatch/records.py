"""A bucket's stored choice: the ranking from its search, and a verdict for each check since.

A verdict applies to one config, its code and one set of guards. It is False if the config failed.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from ...core.values import digest, normalise_fields
from ...measure.check.coverage import CoverageGaps
from ...store import StoredChoice
from . import deployed
from .call import Invocation, Verdict
from .choice import Choice

_FORMAT = 2  # of the details; format 1 has no "format" entry, and weaker guards
_MOST_VERDICTS = 4096
_IN_A_VERDICT = ("check", "alignments", "blind")  # "blind" is the stored name of the coverage gaps


def new(call: Invocation, choice: Choice, **details: Any) -> StoredChoice:
    config = choice.config
    details |= {
        "format": _FORMAT,
        "verdicts": {verdict_key(call, config): call.verdict_on(choice)},
        "check": choice.check,
        "closure": call.settings.closure,
        "source": digest(call.sources)[:16],
        "code": call.code_of(config),
        "space": call.space_digest,
        "space_source": call.space_source,
        "checks": call.settings.checks,
        "toolchain": call.toolchain,
        **call.details,
    }
    if call.is_exact:  # other code for the same call must not overwrite this record
        alignments = call.bucket.alignments * choice.needs_alignment
        details["variant"] = digest([verdict_key(call, call.task.first), alignments])[:16]
    about = call.name, call.target.model, call.shape, normalise_fields(config), choice.seconds
    return StoredChoice(_key(call, details), call.kind, call.family, *about, details)


def current(call: Invocation, known: Sequence[StoredChoice]) -> list[StoredChoice]:
    """The records in `known` that match this call's key and checks, best first."""
    is_first_use = not any("format" in record.details for record in known)
    found: dict[str, StoredChoice] = {}
    for record in sorted(known, key=lambda r: (-r.created, -len(r.details.get("verdicts", ())))):
        own = record if "format" in record.details else _upgraded(call, record, is_first_use)
        if own and _has_key_of(call, own) and {*call.settings.checks} <= {*own.details["checks"]}:
            found.setdefault(own.key, own)
    usable = [record for record in found.values() if not call.is_exact or _is_timed(call, record)]
    # A winner that needs extra alignment comes first: where it can run, it beat the others.
    return sorted(usable, key=lambda record: "alignments" not in str(record.details["verdicts"]))


def usable_configs(call: Invocation, record: StoredChoice) -> Iterator[tuple[Any, Verdict | None]]:
    """Yield the ranked configs that are legal and have not failed here, with their verdicts.

    For an exact shape only the winner is offered. If that fails, a new search is better than the
    runners-up.
    """
    for config in call.legal(record.details["finalists"][: 1 if call.is_exact else None]):
        key = verdict_key(call, config)
        if key and (verdict := record.details["verdicts"].get(key)) is not False:
            yield config, verdict


def verdict_key(call: Invocation, config: Any) -> str | None:
    code = call.code_of(config)
    return code and _verdict_key(normalise_fields(config), code, call.guards_of(config))


def with_verdicts(
    call: Invocation, record: StoredChoice, choice: Choice, refused: Sequence[Any]
) -> Choice:
    """Add verdicts to the record: `choice` passed and `refused` failed. Return the new choice."""
    verdicts, key = dict(record.details["verdicts"]), verdict_key(call, choice.config)
    if earlier := verdicts.pop(key, None):
        choice = dataclasses.replace(choice, gaps=choice.gaps.shared_with(_gaps_in(earlier)))
    verdicts |= {verdict_key(call, config): False for config in refused}
    verdicts[key] = call.verdict_on(choice, earlier)
    ranking, fields = record.details["finalists"], normalise_fields(choice.config)
    details = record.details | {
        "verdicts": dict([*verdicts.items()][-_MOST_VERDICTS:]),
        "finalists": ranking + [fields] * (fields not in ranking),
    }
    updated = dataclasses.replace(record, details=details)
    return choice_of(call, updated, choice.config, verdicts[key])


def choice_of(
    call: Invocation, record: StoredChoice, config: Any, verdict: Verdict | None = None
) -> Choice:
    """Make a `Choice` of one of a record's configs. Without a verdict it is unchecked."""
    source = source_of(record)
    if not verdict:
        return Choice(config, source, record=record)
    is_timed = call.is_exact and record.details["code"] == call.code_of(config)
    about = verdict["check"], verdict.get("sizes"), _gaps_in(verdict), "alignments" in verdict
    return Choice(config, source, *about, record.seconds if is_timed else None, record=record)


def source_of(record: StoredChoice) -> str:
    if record.details.get("filed"):
        return "winners file"
    return "nearby shape" if record.details.get("how") == "shared" else "search"


def rivals_of(record: StoredChoice) -> list[dict[str, Any]]:
    """The other configs that passed in the record's search, slowest last."""
    others = (*record.details.get("finalists", ()), *record.details.get("witnesses", ()))
    return [config for config in others if config != record.config]


def mismatch_of_file(call: Invocation) -> str | None:
    """Why the winners file does not match the call. None if it does, but for the shape."""
    if (path := call.settings.winners) is None:
        return None
    filed = deployed.load(path)
    pairs = {(choice.kernel, choice.target) for choice in filed.choices}
    pairs |= {(selector["kernel"], selector["target"]) for selector in filed.selectors}
    lead = f"the winners in {path} do not match {call.name}"
    if (predicted := call.predicted) and (call.name, call.target.model) not in pairs:
        return (other := predicted.mismatch(call.target)) and f"{lead}: {other}"
    for one in filed.predictions:
        name = call.name if one.is_of(call.signature) else f"{one.module}.{one.kernel}".lstrip(".")
        pairs.add((name, one.target))
    if not (targets := sorted(target for kernel, target in pairs if kernel == call.name)):
        names = ", ".join(sorted({kernel for kernel, _ in pairs})) or "none"
        return f"{lead}: they are for other kernels ({names:.200})"
    if (device := call.target.model) not in targets:
        return f"{lead}: they are for another device ({', '.join(targets)}), not {device}"
    own = [c for c in filed.choices if (c.kernel, c.target) == (call.name, device)]
    same_call = [choice for choice in own if choice.call == call.kind]
    causes = min((_differences(call, choice) for choice in same_call or own), key=len, default=[])
    return f"{lead}: {' and '.join(causes)}" if causes else None


def _differences(call: Invocation, choice: StoredChoice) -> list[str]:
    """What has changed, other than the shape, since this choice was stored."""
    then, is_same_call, found = choice.details, choice.call == call.kind, []
    if "format" in then:  # the first format has other digests of the same code
        own = call.legal([choice.config]) if is_same_call else []
        if then["source"] != digest(call.sources)[:16]:
            found.append("the kernel's source differs")
        elif own and then["code"] != call.code_of(own[0]):
            found.append("the kernel's source, defines or flags, or its factory, differ")
    if then.get("toolchain", call.toolchain) != call.toolchain:
        found.append(f"the toolchain was {then['toolchain']}, and is {call.toolchain}")
    if then.get("space_source", call.space_source) != call.space_source:
        found.append("the space differs")
    if is_same_call and not found and "format" in then and not _has_key_of(call, choice):
        found.append("the tolerances, the driver, the device or the factory's closure differ")
    return found


def _has_key_of(call: Invocation, record: StoredChoice) -> bool:
    return record.key == _key(call, record.details)


def _is_timed(call: Invocation, record: StoredChoice) -> bool:
    """Whether the winner still builds, and its current code is what was timed or checked."""
    return any(
        (verdict or record.details["code"] == call.code_of(config)) and call.builds(config)
        for config, verdict in usable_configs(call, record)
    )


def _upgraded(call: Invocation, record: StoredChoice, may_differ: bool) -> StoredChoice | None:
    """Convert a record of format 1. It keeps its ranking, and for an exact shape its check.

    Format 1 computed some digests in its key differently. So with `may_differ`, which holds until a
    format 2 record is stored, a record with another key is accepted too, but is checked first.
    """
    then = record.details
    parts = [then[name] for name in ("alignments", "variant") if then.get(name)]
    is_same = record.key == (digest([call.key, *parts]) if parts else call.key)
    wanted = {"toolchain": call.toolchain, "space_source": call.space_source}
    wanted["closure"] = call.settings.closure
    is_alike = all(then.get(name, value) == value for name, value in wanted.items())
    if not is_same and not (may_differ and is_alike and record.target == call.target.model):
        return None
    verdicts, checks = {}, call.settings.checks
    if is_same and call.is_exact and {*checks} <= {*then.get("checks", ())}:
        verdict = {"check": "none"} | {name: then[name] for name in _IN_A_VERDICT if name in then}
        keys = (_verdict_key(record.config, then["code"], own) for own in then.get("arguments", ()))
        verdicts = dict.fromkeys(keys, verdict)
    details = then | {"format": _FORMAT, "verdicts": verdicts, "checks": checks, **call.details}
    details["finalists"] = [record.config, *rivals_of(record)]
    details["source"] = digest(call.sources)[:16]
    details |= {"variant": record.key[:16]} if call.is_exact else {}
    return dataclasses.replace(record, key=_key(call, details), family=call.family, details=details)


def _key(call: Invocation, details: dict[str, Any]) -> str:
    return digest([call.key, _FORMAT, details.get("variant")])


def _verdict_key(fields: dict[str, Any], code: str, guards: Any) -> str:
    return digest([fields, code, guards])[:12]


def _gaps_in(verdict: Verdict) -> CoverageGaps:
    gaps = verdict.get("blind", {})
    return CoverageGaps(gaps.get("spots", ()), gaps.get("idle_on"))
