"""Measuring a workload on many shapes, for training."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .measure.builder import parallel_builds
from .measure.contract import Contract
from .store import StoreChoice
from .tuning.ledger import Entry
from .tuning.result import Trial
from .tuning.resume import resume, stored_runs
from .tuning.session import Session
from .values import to_json
from .workloads import Workload

Shape = Mapping[str, Any]
_TIMEOUT_S = 60.0


def collect(
    workload: Workload,
    shapes: Sequence[Shape],
    limit: int,
    store: StoreChoice,
    seed: int = 0,
    on_trial: Callable[[Shape, Trial], object] = lambda *_: None,
    device: str | None = None,
) -> int:
    """Spend `limit` new trials, on the shapes that have fewest. Returns how many it could spend."""

    def session_for(shape: Shape, seed: int) -> Session:
        case = workload.case(**shape, device=device)
        return Session(
            case.factory,
            workload.space,
            contract=Contract(case.rtol),
            reference=case.reference,
            shape=case.shape,
            name=workload.name,
            store=store,
            timeout_s=_TIMEOUT_S,
            on_trial=lambda trial: on_trial(shape, trial),
            model=False,
            seed=seed,
        )

    counts = [_stored_count(session_for(shape, seed)) for shape in shapes]
    spent = 0
    # The fullest shapes come first, so that what they cannot use is left for the others.
    for done, index in enumerate(order := sorted(range(len(shapes)), key=lambda i: -counts[i])):
        if share := _share([counts[i] for i in order[done:]], limit - spent):
            with session_for(shapes[index], seed + index) as session:
                spent += _spend(session, share)
    return spent


def _stored_count(session: Session) -> int:
    runs = session.journal.read(lambda store: stored_runs(store, session.problem)) or []
    return len({to_json(run.config) for run in runs})


def _share(counts: list[int], trials: int) -> int:
    """The first shape's part, if the trials are to bring all of these to one level."""
    return max(0, math.ceil((trials + sum(counts)) / len(counts)) - counts[0]) if trials else 0


def _spend(session: Session, trials: int) -> int:
    search, ledger = session.search, session.ledger
    session.journal.is_strict = True  # trials that are not saved are of no use here
    resume(session.bench, ledger, search, search.size)
    resumed = len(ledger.entries)
    while left := resumed + trials - len(ledger.entries):
        count = min(left, max(2 * parallel_builds(), len(ledger.entries) // 4))
        # A quarter goes to likely winners, because labels are relative to a problem's best time.
        configs = search._explore(count - count // 4) + search.ask(count // 4)
        if not configs:
            break
        session.measure([Entry(config) for config in configs])
    session.bench.mark_slow_spells(ledger)
    return len(ledger.entries) - resumed
