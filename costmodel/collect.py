"""Measuring a workload on many shapes and devices, for training."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import engines
from .engines import DeviceLost, Station
from .errors import SetupError, warn
from .measure.builder import parallel_builds
from .measure.contract import Contract
from .space import candidates_of
from .store import StoreChoice
from .targets import Target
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
    *,
    seed: int = 0,
    on_trial: Callable[[Shape, Trial], object] = lambda *_: None,
    device: str | None = None,
    engine: str = "local",
    address: str | None = None,
    target: str | None = None,
    isolate: bool = True,
) -> int:
    """Spend `limit` new trials, evenly over the targets. Returns how many it could spend."""
    engines.check_engine(engine, address, isolate)
    shapes = list({to_json(shape): shape for shape in shapes}.values())

    def session_for(index: int, station: Station | None) -> Session:
        case = workload.case(**shapes[index], device=device)
        session = Session(
            case.factory,
            workload.space if case.space is None else case.space,
            contract=Contract(case.rtol, isolate=isolate),
            reference=case.reference,
            shape=case.shape,
            labels=case.labels,
            name=workload.name or None,
            store=store,
            timeout_s=_TIMEOUT_S,
            on_trial=lambda trial: on_trial(shapes[index], trial),
            station=station,
            model=False,
            seed=seed + index,
        )
        session.journal.is_strict = True  # trials that are not saved are of no use here
        return session

    def stored_counts(station: Station) -> list[int]:
        """It also refuses a bad shape, before anything is measured."""
        counts: list[int] = []
        seen: dict[str, Shape] = {}
        for index, shape in enumerate(shapes):
            with _naming(shape):
                session = session_for(index, station)
                if (first := seen.setdefault(session.problem.key, shape)) is not shape:
                    raise ValueError(f"it has the arrays of {first}, so it needs its own 'shape'")
                candidates_of(session.space, session.problem.shape, station.target)
            counts.append(_stored_count(session))
        return counts

    with _naming(shapes[0]):
        own = session_for(0, None).device
    with engines.stations(engine, address, "cpu" if own == "cpu" else "gpu") as stations:
        found = [station for station in stations if isolate or station.device == own]
        chosen = [s for s in found if target is None or s.target.model == Target(target).model]
        if not chosen:
            raise SetupError(
                f"there is no {target}, only {', '.join({s.target.name for s in found})}"
            )
        kinds = {station.target: station for station in chosen}
        queues = {
            station.target: _Queue(
                stored_counts(station),
                (limit + position) // len(kinds),
            )
            for position, station in enumerate(kinds.values())
        }
        stop = threading.Event()

        def work(station: Station) -> None:
            queues[station.target].serve(lambda index: session_for(index, station), stop)

        _side_by_side(work, chosen, stop)
    if any(queue.is_stranded for queue in queues.values()):
        raise DeviceLost("every device of one kind was lost; the finished trials are stored")
    return sum(queue.spent for queue in queues.values())


@contextlib.contextmanager
def _naming(shape: Shape) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"on the shape {dict(shape)}: {error}") from error


def _side_by_side(
    work: Callable[[Station], None], stations: list[Station], stop: threading.Event
) -> None:
    if len(stations) == 1:
        return work(stations[0])  # here, where Ctrl-C reaches it at once
    with ThreadPoolExecutor(len(stations)) as threads:
        try:
            list(threads.map(work, stations))
        finally:
            stop.set()


class _Queue:
    """The shapes of one target. Each is on one device at a time, so nothing is measured twice."""

    def __init__(self, counts: list[int], trials: int) -> None:
        self.spent, self._counts, self._left, self._busy = 0, counts, trials, 0
        self._waiting = set(range(len(counts)))
        self._changed = threading.Condition()

    @property
    def is_stranded(self) -> bool:
        return bool(self._waiting and self._left)

    def serve(self, session_for: Callable[[int], Session], stop: threading.Event) -> None:
        while not stop.is_set() and (taken := self._take()):
            index, share = taken
            new: list[Entry] = []
            is_done = False
            try:
                with session_for(index) as session:
                    _spend(session, share, new, stop)
                is_done = True
            except DeviceLost as error:
                return warn(f"{error}; any other device of its kind takes over its work")
            except BaseException:
                stop.set()
                raise
            finally:
                self._give_back(index, share, sum(entry.run is not None for entry in new), is_done)

    def _take(self) -> tuple[int, int] | None:
        """A shape, and its part of the trials if they are to bring all shapes to one level."""
        with self._changed:
            # A device that is lost hands its work back, so the others wait for the end.
            self._changed.wait_for(lambda: self.is_stranded or not self._busy)
            while self.is_stranded:
                # The fullest come first, so that what they cannot use is left for the others.
                index = max(sorted(self._waiting), key=self._counts.__getitem__)
                total = self._left + sum(self._counts[other] for other in self._waiting)
                share = math.ceil(total / len(self._waiting)) - self._counts[index]
                self._waiting.remove(index)
                if share > 0:
                    self._left, self._busy = self._left - share, self._busy + 1
                    return index, share
            return None

    def _give_back(self, index: int, share: int, spent: int, is_done: bool) -> None:
        with self._changed:
            self._counts[index] += spent
            self.spent, self._left = self.spent + spent, self._left + share - spent
            self._busy -= 1
            self._waiting |= set() if is_done else {index}
            self._changed.notify_all()


def _stored_count(session: Session) -> int:
    runs = session.journal.read(lambda store: stored_runs(store, session.problem)) or []
    return len({to_json(run.config) for run in runs})


def _spend(session: Session, trials: int, new: list[Entry], stop: threading.Event) -> None:
    search, ledger = session.search, session.ledger
    resume(session.bench, ledger, search, search.size)
    while (left := trials - len(new)) and not stop.is_set():
        count = min(left, max(2 * parallel_builds(), len(ledger.entries) // 4))
        # A quarter goes to likely winners, because labels are relative to a problem's best time.
        entries = list(map(Entry, search._explore(count - count // 4) + search.ask(count // 4)))
        if not entries:
            break
        new += entries
        session.measure(entries)
    session.bench.mark_slow_spells(ledger)
