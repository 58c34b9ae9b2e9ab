"""One problem on the bench: what tuning and collecting have in common."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from ..backends import Kernel, as_kernels
from ..engines import LocalStation, Station
from ..measure.contract import Contract
from ..measure.referee import Referee
from ..model.sources import as_model
from ..search import Search, check_name, check_shape
from ..space import Space, as_list, first_guesses
from ..store import Journal, StoreChoice
from .bench import Bench, Stopwatch
from .ledger import Entry, Ledger
from .problem import Factory, probe, problem_of, tiles_from_grid
from .result import Trial


class Session:
    """Making one refuses bad input and compiles nothing. Entering it starts the worker."""

    bench: Bench
    search: Search
    ledger: Ledger

    def __init__(
        self,
        factory: Factory,
        space: Space | Iterable[Any],
        *,
        contract: Contract,
        reference: Any,
        shape: Mapping[str, Any] | None,
        name: str | None,
        store: StoreChoice,
        timeout_s: float,
        on_trial: Callable[[Trial], object] | None,
        build_timeout_s: float | None = None,
        ranks: bool = True,
        station: Station | None = None,
        labels: Mapping[str, Any] | None = None,
        **ranking: Any,
    ) -> None:
        self.stopwatch = Stopwatch()
        if not callable(factory):
            raise TypeError(
                f"factory must be a function from config to kernel, not {factory!r:.80}"
            )
        self.space = space if isinstance(space, Space) else as_list(space)
        self.journal, fields = Journal(store), None if shape is None else check_shape(shape)
        self.first, job = probe(factory, first_guesses(self.space, shape), contract)
        self.problem = problem_of(self.first, job, check_name(name), fields, contract)
        self.device = job.plan.device
        self._snapshots = job.contents  # while they live, no later job copies the same arrays
        self.station = station or LocalStation(self.device)
        named = self.problem.shape | check_shape(labels if shape is None else None)
        self.problem = dataclasses.replace(self.problem, target=self.station.target, shape=named)
        self._is_readable = all(type(k).estimate is not Kernel.estimate for k in job.kernels)
        self._referee = Referee(contract, reference)
        self._referee.validate(job.plan)
        self._factory, self._timeout_s, self._on_trial = factory, timeout_s, on_trial
        if ranking.get("tiles") is None:
            ranking["tiles"] = tiles_from_grid(self.first, job, self.problem)
        as_model(ranking.get("model"))
        self._build_timeout_s = build_timeout_s
        self._store: StoreChoice = store if ranks else False
        ranking |= {} if ranks else {"model": False}
        self._ranking: dict[str, Any] = ranking | {
            "shape": self.problem.shape if shape is None else shape
        }

    def __enter__(self) -> Self:
        problem, journal = self.problem, self.journal
        self.bench = Bench(
            self._factory,
            copy.deepcopy(self._referee, {id(self._referee.expected): self._referee.expected}),
            self.device,
            self.station,
            self._timeout_s,
            self.stopwatch,
            self._build_timeout_s,
        )
        try:
            with self.stopwatch("rank"):
                store: StoreChoice = self._store if journal.is_readable() else False
                self.search = Search(
                    self.space,
                    name=problem.kernel,
                    target=problem.target,
                    store=store,
                    context=problem.context,
                    **self._ranking,
                )
                if self._is_readable and self._ranking.get("model") is not False:
                    self.search._rerank(self._estimate)
        except BaseException:
            self.bench.close()
            raise
        self.ledger = Ledger(problem, self.search, journal)
        return self

    def __exit__(self, *_: object) -> None:
        self.bench.close()

    def _estimate(self, config: Any) -> float | None:
        try:
            estimates = [k.estimate(self.problem.target) for k in as_kernels(self._factory(config))]
        except NotImplementedError:
            return None
        except Exception:  # the trial, if it comes to one, will say why
            return math.inf
        return None if None in estimates else sum(filter(None, estimates))

    def measure(self, entries: list[Entry]) -> None:
        for entry in self.bench.measure(entries, self.ledger):
            if self._on_trial:
                self._on_trial(entry.as_trial())
