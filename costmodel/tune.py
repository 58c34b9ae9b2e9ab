"""`rank_then_measure`: the whole loop."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from . import engines
from .errors import OutOfBudget, SetupError, warn
from .features import Extractor
from .measure.builder import parallel_builds
from .measure.contract import Contract
from .paths import StrPath
from .space import Space
from .space.coverage import report_on
from .store import StoreChoice
from .tuning.conclusion import conclude
from .tuning.final import Final
from .tuning.ledger import Entry
from .tuning.problem import Factory, as_config
from .tuning.result import Result, Trial
from .tuning.resume import resume
from .tuning.session import Session
from .tuning.vetting import Vetting
from .values import positive_number, whole_number

_SEARCH_SHARE = 0.8  # of budget_s; the rest is for the final
_FEW_LEGAL = (
    "the search ended early: the constraints leave so little of the space that it found no more "
    "legal configs; give them as a list, or split a constraint into several"
)


def rank_then_measure(
    factory: Factory,
    space: Space | Iterable[Any],
    *,
    k: int = 10,
    reference: Any = None,
    baseline: Any = None,
    shape: Mapping[str, Any] | None = None,
    name: str | None = None,
    store: StoreChoice = None,
    model: StrPath | Literal[False] | None = None,
    seed: int = 0,
    timeout_s: float = 60.0,
    budget_s: float | None = None,
    fresh: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    exact: bool = False,
    fast_math: bool = False,
    also_check: Sequence[tuple[Factory, Any]] = (),
    sanitize: bool = False,
    build_timeout_s: float | None = None,
    flush_l2: bool = True,
    isolate: bool = True,
    tiles: Mapping[str, str] | None = None,
    extractors: Sequence[Extractor] = (),
    engine: str = "local",
    address: str | None = None,
    report_to: StrPath | None = None,
    on_trial: Callable[[Trial], object] | None = None,
) -> Result:
    """Rank the configs in `space`, measure the best `k`, and return the fastest that is right.

    `factory(config)` describes a kernel, or a list of kernels. They run in another process, on
    copies of their arrays, unless `isolate=False`. `reference` is the expected value of their
    outputs and inouts.
    `timeout_s` limits one build or launch, and `budget_s` the whole call. docs/api.md explains
    every keyword. Raises `TuningError` if no config passes.
    """
    k, timeout_s = whole_number("k", k, least=1), positive_number("timeout_s", timeout_s)
    budget_s = math.inf if budget_s is None else positive_number("budget_s", budget_s)
    engines.check_engine(engine, address, isolate)
    contract = Contract(rtol, atol, bool(exact), bool(fast_math), bool(flush_l2), bool(isolate))
    if build_timeout_s is not None:
        build_timeout_s = positive_number("build_timeout_s", build_timeout_s)
    session = Session(
        factory,
        space,
        contract=contract,
        reference=reference,
        shape=shape,
        name=name,
        store=store,
        timeout_s=timeout_s,
        on_trial=on_trial,
        build_timeout_s=build_timeout_s,
        model=model,
        seed=seed,
        tiles=tiles,
        extractors=extractors,
    )
    vetting = Vetting(also_check, sanitize, contract, session.device)
    vetting.validate(session.first)
    tune = functools.partial(_tune, session, vetting, k, baseline, budget_s, fresh, report_to)
    return tune() if engine == "local" else _on_a_cluster(tune, session, engine, address)


def _tune(
    session: Session,
    vetting: Vetting,
    k: int,
    baseline: Any,
    budget_s: float,
    fresh: bool,
    report_to: StrPath | None,
) -> Result:
    with session:
        bench, search, ledger = session.bench, session.search, session.ledger
        started, notes = session.stopwatch.started, []
        if baseline is not None:
            session.measure(
                [Entry(as_config(baseline, search._candidates, session.space), is_baseline=True)]
            )
        wanted = k + len(ledger.entries)
        bench.nursery.deadline = started + _SEARCH_SHARE * budget_s
        try:
            if not fresh:
                resume(bench, ledger, search, k)
            search._plan(wanted - len(ledger.entries))
            while left := wanted - len(ledger.entries):
                with session.stopwatch("rank"):
                    configs = search.ask(min(left, _round_size(k, k - left)))
                if not configs:
                    if not search._candidates.counts.is_exact:
                        notes.append(_FEW_LEGAL)
                    break
                session.measure([Entry(c, search.predicted_rank(c)) for c in configs])
        except OutOfBudget:
            notes.append(f"budget_s ended the search after {len(ledger.entries)} trials")

        final = Final(bench, ledger, vetting, started + budget_s)
        verdict = final.decide()
        if verdict and baseline is not None and (failure := ledger.entries[0].failure):
            warn(f"the baseline failed with {failure.status}: {failure}")
        known = search._belief.tried if search._belief else {}
        report = report_on(
            ledger.problem.kernel, session.space, search._candidates, ledger.trials(), known
        )
        if report_to is not None:
            report.save(report_to)
        return conclude(bench, ledger, verdict, report, search.notes + notes + final.notes)


def _on_a_cluster(
    tune: Callable[[], Result], session: Session, engine: str, address: str | None
) -> Result:
    """On one device like the caller's. If it is lost, the next resumes from the stored trials."""
    target = session.problem.target
    with engines.stations(engine, address, target.kind or "cpu") as found:
        for session.station in (station for station in found if station.is_like_this_host(target)):
            try:
                return tune()
            except engines.DeviceLost as error:
                warn(f"{error}; the search goes on if there is another {target.name}")
    raise SetupError(f"the cluster has no {target.name} left, which is where the arrays are")


def _round_size(k: int, done: int) -> int:
    """Enough to keep the cores building, few enough to learn between rounds."""
    cores = parallel_builds()
    return max(min(cores, math.ceil(k / 3)), min(done // 8, 4 * cores))
