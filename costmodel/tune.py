"""`rank_then_measure`: the whole loop."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from .errors import OutOfBudget, warn
from .features import Extractor
from .measure.builder import parallel_builds
from .measure.contract import Contract
from .measure.referee import Referee
from .paths import StrPath
from .search import Search, check_name, check_shape
from .space import Space, as_list, first_guesses
from .store import Journal, StoreChoice
from .tuning.bench import Bench, Stopwatch
from .tuning.conclusion import conclude
from .tuning.final import Final
from .tuning.ledger import Entry, Ledger
from .tuning.problem import Factory, as_config, probe, problem_of, tiles_from_grid
from .tuning.result import Result, Trial
from .tuning.resume import resume
from .tuning.vetting import Vetting
from .values import positive_number, whole_number

_SEARCH_SHARE = 0.8  # of budget_s; the rest is for the final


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
    tiles: Mapping[str, str] | None = None,
    extractors: Sequence[Extractor] = (),
    on_trial: Callable[[Trial], object] | None = None,
) -> Result:
    """Rank the configs in `space`, measure the best `k`, and return the fastest that is right.

    `factory(config)` describes a kernel, or a list of kernels. They run in another process, on
    copies of their arrays. `reference` is the expected value of their outputs and inouts.
    `timeout_s` limits one build or launch, and `budget_s` the whole call. docs/api.md explains
    every keyword. Raises `TuningError` if no config passes.
    """
    stopwatch = Stopwatch()
    if not callable(factory):
        raise TypeError(f"factory must be a function from config to kernel, not {factory!r:.80}")
    k, timeout_s = whole_number("k", k, least=1), positive_number("timeout_s", timeout_s)
    budget_s = math.inf if budget_s is None else positive_number("budget_s", budget_s)
    contract = Contract(rtol, atol, bool(exact), bool(fast_math))
    space = space if isinstance(space, Space) else as_list(space)
    journal, fields = Journal(store), None if shape is None else check_shape(shape)

    first, job = probe(factory, first_guesses(space, shape), contract)
    problem = problem_of(first, job, check_name(name), fields, contract)
    referee = Referee(contract, reference)
    referee.validate(job.plan)
    vetting = Vetting(also_check, sanitize, contract, job.plan.device)
    vetting.validate(first)

    with Bench(factory, referee, job.plan.device, problem.target, timeout_s, stopwatch) as bench:
        with stopwatch("rank"):
            search = Search(
                space,
                name=problem.kernel,
                shape=problem.shape if shape is None else shape,
                target=problem.target,
                store=store if journal.is_readable() else False,
                model=model,
                seed=seed,
                tiles=tiles_from_grid(first, job, problem) if tiles is None else tiles,
                extractors=extractors,
            )
        ledger, notes = Ledger(problem, search, journal), []

        def measure(entries: list[Entry]) -> None:
            for entry in bench.measure(entries, ledger):
                if on_trial:
                    on_trial(entry.as_trial())

        if baseline is not None:
            measure([Entry(as_config(baseline, search, space), is_baseline=True)])
            if failure := ledger.entries[0].failure:
                warn(f"the baseline failed with {failure.status}: {failure}")
        wanted = k + len(ledger.entries)
        bench.nursery.deadline = stopwatch.started + _SEARCH_SHARE * budget_s
        try:
            if not fresh:
                resume(bench, ledger, search, k)
            while left := wanted - len(ledger.entries):
                with stopwatch("rank"):
                    configs = search.ask(min(left, _round_size(k, k - left)))
                if not configs:
                    break
                measure([Entry(config, search.predicted_rank(config)) for config in configs])
        except OutOfBudget:
            notes.append(f"budget_s ended the search after {len(ledger.entries)} trials")

        final = Final(bench, ledger, vetting, stopwatch.started + budget_s)
        verdict = final.decide()
        return conclude(bench, ledger, verdict, search.size, notes + final.notes)


def _round_size(k: int, done: int) -> int:
    """Enough to keep the cores building, few enough to learn between rounds."""
    cores = parallel_builds()
    return max(min(cores, math.ceil(k / 3)), min(done // 8, 4 * cores))
