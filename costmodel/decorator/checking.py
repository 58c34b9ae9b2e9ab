"""Checking configs on a call's arguments, without timing them."""

from collections.abc import Sequence
from typing import Any

from ..tuning.ledger import Entry
from ..tuning.session import Session
from ..tuning.vetting import Vetting
from .situation import Situation

_LAUNCHES = range(2)
_VOTERS = 3


def first_that_passes(now: Situation, configs: Sequence[Any]) -> Any:
    """Against the reference, else the baseline, else each other. None if none does."""
    if not configs:
        return None
    options = now.options
    session = Session(
        now.factory,
        list(configs),
        contract=now.contract,
        reference=options["reference"],
        shape=now.shape,
        name=now.name,
        store=options.get("store"),
        timeout_s=options.get("timeout_s", 60.0),
        on_trial=None,
        ranks=False,
    )
    further = options.get("also_check", ()), options.get("sanitize", False)
    vetting = Vetting(*further, now.contract, session.device)
    with session:
        bench, referee = session.bench, session.bench.referee

        def passes(entry: Entry) -> bool:
            bench.prepare([entry])
            with bench.blaming(entry):
                if entry.program:
                    bench.check(entry, _LAUNCHES)
                    vetting.vet(bench, entry)
            if entry.failure:
                entry.details["check"] = referee.method
                session.ledger.add(entry)
            return not entry.failure

        if referee.is_voting and now.baseline is not None and passes(first := Entry(now.baseline)):
            referee.adopt(first)
        if not referee.is_voting:
            return next((config for config in configs if passes(Entry(config))), None)
        voters = [entry for entry in map(Entry, configs[:_VOTERS]) if passes(entry)]
        winners = (
            [] if referee.is_deadlocked() else [e for e in voters if e not in referee.outvoted()]
        )
        return winners[0].config if winners else None
