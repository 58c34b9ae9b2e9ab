"""Stored trials that still hold, and so need not be measured again."""

from typing import Any

from ..errors import TrialFailure
from ..measure.timing import Timing
from ..search import Search
from ..store import Problem, Run, Store
from ..values import config_key, to_json
from .bench import Bench
from .ledger import Entry, Ledger


def resume(bench: Bench, ledger: Ledger, search: Search, k: int) -> None:
    """Add up to `k` stored trials of the very same problem, source and toolchain to the ledger."""
    runs = ledger.journal.read(lambda store: stored_runs(store, ledger.problem)) or []
    done = {config_key(entry.config) for entry in ledger}
    by_config: dict[str, list[Run]] = {}
    for run in runs:
        if to_json(run.config) not in done and run.config in search:
            by_config.setdefault(to_json(run.config), []).insert(0, run)
    entries: list[Entry] = []
    for versions in sorted(by_config.values(), key=lambda runs: runs[0].seconds or float("inf")):
        if len(entries) == k:
            break
        if entry := _revive(bench, search._candidates.own(versions[0].config), versions):
            entries.append(entry)
    # If nothing passed, the cause may have lain outside the configs, and have been mended since.
    if not any(entry.passed for entry in (*ledger, *entries)):
        return
    for entry in sorted(entries, key=lambda entry: entry.run.created if entry.run else 0):
        if bench.referee.is_voting and entry.passed:
            bench.prepare([entry])
            with bench.blaming(entry):
                if entry.program:
                    bench.check(entry, range(2))
            entry.job = entry.program = None
        ledger.add(entry)
    bench.count_votes(ledger)


def stored_runs(store: Store, problem: Problem) -> list[Run]:
    # These are compared config by config, because they may differ within one space.
    ignored = {"source": None, "toolchain": None}
    problems = {
        id: stored
        for id, stored in store.problems(problem.kernel, problem.shape).items()
        if stored.target == problem.target and stored.context | ignored == problem.context | ignored
    }
    return list(store.runs(problems))


def _revive(bench: Bench, config: Any, versions: list[Run]) -> Entry | None:
    entry = Entry(config, is_resumed=True)
    bench.describe(entry)
    if not entry.job:
        # The factory refuses this config, as it may have done before.
        refusal = entry.as_trial().error
        entry.run = next((run for run in versions if run.error == refusal), None)
        return entry if entry.run else None
    now = bench.provenance(entry.job)
    entry.job = None
    run = next((run for run in versions if _still_holds(run, now, bench.referee.is_voting)), None)
    if run is None:
        return None
    entry.run, entry.details = run, run.details
    if run.status == "ok":
        entry.timing = Timing(
            run.details["samples"], run.details["batch"], run.details["control_s"], run.disturbed
        )
    else:
        entry.failure = TrialFailure(run.status, run.error or "")
    return entry


def _still_holds(run: Run, now: dict[str, Any], is_voting: bool) -> bool:
    then = run.details
    if any(then.get(key) != now[key] for key in ("fingerprint", "toolchain", "driver")):
        return False
    if run.status == "wrong_result":
        return then["data"] == now["data"] and then["check"] == "reference" and not is_voting
    return run.status != "timeout" or then["timeout_s"] >= now["timeout_s"]
