"""Ask and tell: the engine under `rank_then_measure`, for people with their own harness."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .errors import STATUSES, warn
from .features import Extractor
from .model.ranker import Ranker
from .model.roaming import RoamingRanker
from .model.shortlist import reranked
from .model.sources import ModelChoice, believer
from .space import Space, candidates_of
from .space.pool import Pool
from .store import Journal, Problem, Run, StoreChoice
from .targets import Target, as_target
from .values import normalise_fields, positive_number, whole_number


class Search:
    """Ranks the configs of one problem, and learns from every time that it is told.

    With no `model` it starts from what the store holds under `name`, on any shape and target, and
    from the shipped models; `model=False` leaves those out. `store=False` neither reads nor writes
    a store. `tiles` maps a parameter to the dimension of `shape` that it divides, and each of
    `extractors` maps config, shape and target to a dict of further features. `context` is whatever
    else the times depend on, such as a compiler's version. A search is for one thread at a time.
    """

    def __init__(
        self,
        space: Space | Iterable[Any],
        *,
        name: str | None = None,
        shape: Mapping[str, Any] | None = None,
        target: Target | str | None = None,
        store: StoreChoice = None,
        model: ModelChoice = None,
        seed: int = 0,
        tiles: Mapping[str, str] | None = None,
        extractors: Sequence[Extractor] = (),
        context: Mapping[str, Any] | None = None,
    ) -> None:
        seed = whole_number("seed", seed, least=0)
        device = as_target("unknown" if target is None else target)
        self._candidates = candidates_of(space, shape or {}, device, seed)
        table = self._candidates.table
        name = check_name(name) or f"kernel({', '.join(table.columns)})"
        self._problem = Problem(name, device, check_shape(shape), normalise_fields(context or {}))
        self._journal = Journal(store)
        tiles = check_tiles(tiles, table.columns, self._problem.shape)
        believe = believer(model, self._journal, table, self._problem, tiles, extractors)
        belief = self._belief = believe(table)
        self._seed = seed
        self._ranker: Ranker | RoamingRanker = Ranker(table, belief, seed)
        if isinstance(self._candidates, Pool):
            self._ranker = RoamingRanker(self._candidates, believe, seed)
        self._has_own_history = bool(belief and belief.is_own)
        self.notes: list[str] = []

    @property
    def size(self) -> int:
        """The number of legal configs; for a huge space it may be an estimate."""
        return self._candidates.counts.legal

    def __contains__(self, config: Any) -> bool:
        return self._candidates.index(config) is not None

    def _favourites(self, count: int, *, or_any: bool) -> list[Any]:
        """In the order of the first belief, with no regard for what would be learned."""
        if not self._belief or isinstance(self._candidates, Pool):
            return self.ask(count) if self._belief or or_any else []
        return [self._candidates.config(i) for i in np.argsort(-self._belief.mean)[:count].tolist()]

    def _rerank(self, estimate: Callable[[Any], float | None]) -> None:
        """Before the first ask, take a closer look at a shortlist, unless the kernel is known."""
        if (
            isinstance(self._ranker, Ranker)
            and self.size > 2
            and not (self._belief and self._belief.is_of_kernel)
        ):
            belief = reranked(
                self._belief,
                self.size,
                lambda index: estimate(self._candidates.config(index)),
                self._seed,
            )
            self._ranker = Ranker(self._candidates.table, belief, self._seed)

    def _plan(self, tries: int) -> None:
        if isinstance(self._ranker, RoamingRanker):
            self._ranker.plan(tries)

    def ask(self, count: int = 1) -> list[Any]:
        """The best untried configs, best first; fewer than `count` when the space runs out."""
        chosen = self._ranker.choose(whole_number("count", count, least=0))
        return [self._candidates.config(index) for index in chosen]

    def _explore(self, count: int) -> list[Any]:
        """The untried configs that the model is least sure of."""
        return [
            self._candidates.config(index) for index in self._ranker.choose(count, explore=True)
        ]

    def tell(
        self,
        config: Any,
        seconds: float | None = None,
        *,
        status: str = "ok",
        error: str | None = None,
        disturbed: bool = False,
        save: bool = True,
    ) -> None:
        """Report a time, or a failure by its `status`. The latest report on a config counts.

        A `disturbed` time is trusted less. With `save=False` it is learned from but not stored.
        """
        if status not in STATUSES:
            raise ValueError(f"status must be one of {', '.join(STATUSES)}, not {status!r}")
        if status == "ok" and seconds is None:
            raise ValueError("tell needs seconds, or a status that says how the config failed")
        seconds = positive_number("seconds", seconds) if status == "ok" else None
        index = self._candidates.index(config)
        if index is None:
            raise ValueError(f"{config!r} is not a legal config of this space")
        self._ranker.observe(index, seconds or math.inf, disturbed)
        if save:
            fields = normalise_fields(self._candidates.config(index))
            text = None if error is None else str(error)
            run = Run(self._problem, fields, status, seconds, text, bool(disturbed))
            self._journal.write(lambda store: store.add([run]))
        if self._has_own_history and not self.notes and self._ranker.is_misled:
            self.notes.append(
                f"the history of {self._problem.kernel} has stopped predicting its times on "
                f"{self._problem.target.name}, as after a new compiler or on another device; "
                "the search leans on it less"
            )
            warn(self.notes[0])

    def predicted_rank(self, config: Any) -> int | None:
        """Where the last `ask` expected a config to come among all; None if it had no opinion."""
        index = self._candidates.index(config)
        return None if index is None else self._ranker.rank_of(index)


def check_name(name: str | None) -> str | None:
    if name is not None and (not isinstance(name, str) or not name.strip()):
        raise ValueError(f"name must be some text, not {name!r}")
    return name


def check_tiles(
    tiles: Mapping[str, str] | None, parameters: Iterable[str], shape: Mapping[str, Any]
) -> dict[str, str]:
    if tiles is not None and not isinstance(tiles, Mapping):
        raise TypeError(f"tiles must be a mapping, such as {{'tm': 'm'}}, not {tiles!r}")
    for parameter, dimension in (tiles or {}).items():
        for name, known, kind in ((parameter, parameters, "space"), (dimension, shape, "shape")):
            if str(name).partition("[")[0] not in known:
                raise ValueError(f"tiles names {name!r}, but the {kind} has: {', '.join(known)}")
    return dict(tiles or {})


def check_shape(shape: Mapping[str, Any] | None) -> dict[str, Any]:
    if shape is not None and not isinstance(shape, Mapping):
        raise TypeError(f"shape must be a mapping, such as {{'m': 512}}, not {shape!r}")
    return normalise_fields(shape or {})
