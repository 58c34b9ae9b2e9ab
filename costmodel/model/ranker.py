"""Which candidates to try next.

Two Gaussian processes take turns. The informed one corrects the prior belief by the fresh times.
The blind one knows only those times, so that a wrong belief cannot hide the best config for long.
"""

import functools
import threading

import numpy as np
import threadpoolctl

from ..columns import Table
from .belief import Belief
from .embedding import Embedding
from .outlook import Outlook
from .process import Process, similarity

_OPENING = 4  # picks that are spread out when nothing is known
_OPTIONS = 8  # for each of those
_ROUND_BONUS = 0.3  # for each size that is a power of two, in standard deviations
_PORTFOLIO = 3  # picks that together serve the similar problems
_FAITHFUL = 5  # trials before the blind process gets turns
_SLOPE = 0.5  # by which the belief may overstate or understate differences
_ROUGHNESS = 3.0  # what a belief gets wrong changes faster between configs than the times do
# The informed process starts greedy, and looks further afield with each try that gains nothing.
_LEAST_DARING, _DARING_PER_TRY, _MOST_DARING = 0.7, 0.1, 2.5
_GAIN = 0.98  # times the best so far
_MISLED_SPEED = 0.6
_MOST_SEEN = 160
_POOL_ENTRIES = 1_200_000  # candidates times observations, in one ask
_LARGEST_POOL = 20_000
_DISTURBED_DOUBT = 0.3
_ONE_AT_A_TIME = threading.RLock()  # BLAS's thread count belongs to the whole process


class Ranker:
    def __init__(
        self, configs: Table, belief: Belief | None, seed: int, before: "Ranker | None" = None
    ) -> None:
        """`before` ranked another pool of the same search."""
        self._configs, self._belief = configs, belief
        self._rng = np.random.default_rng(seed)
        self._seconds: dict[int, float] = {}
        self._disturbed: set[int] = set()
        self._order: dict[int, None] = {}  # all that were asked for or told
        self._taken = np.zeros(configs.rows, bool)
        self._blind_credit: float = before._blind_credit if before else 0.0
        self.expected = belief.mean if belief else None

    def observe(self, index: int, seconds: float, disturbed: bool) -> None:
        self._seconds[index] = seconds
        (self._disturbed.add if disturbed else self._disturbed.discard)(index)
        self.take(index)

    def choose(self, count: int, *, explore: bool = False) -> list[int]:
        count = min(count, self._configs.rows - len(self._order))
        chosen: list[int] = []
        with _ONE_AT_A_TIME, _blas().limit(limits=1, user_api="blas"):
            outlooks: dict[bool, Outlook] = {}
            while len(chosen) < count:
                is_blind = self._is_blind_turn()
                picks = [] if explore and self._seconds else self._opening(is_blind or explore)
                if not picks:
                    if is_blind not in outlooks or outlooks[is_blind].is_spent(self._taken):
                        outlooks[is_blind] = self._outlook(is_blind, count - len(chosen))
                    picks = outlooks[is_blind].pick(self._taken, count - len(chosen), explore)
                for index in picks:
                    self.take(index)
                    for outlook in outlooks.values():
                        outlook.believe(index)
                chosen += picks
        return chosen

    def rank_of(self, index: int) -> int | None:
        """Where the last ask expected it to come; None if it had no opinion."""
        if self.expected is None:
            return None
        return 1 + int(np.count_nonzero(self.expected > self.expected[index]))

    @property
    def agreement(self) -> float | None:
        """From -1 to 1, how well the belief ordered the fresh times; None if it is too early."""
        seen = np.array([i for i, s in self._seconds.items() if np.isfinite(s)][-_MOST_SEEN:], int)
        if not self._belief or len(seen) < 6:
            return None
        expected, speed = self._belief.mean[seen], self._speeds(seen)
        # Configs that were expected to be level, or came out level, say nothing either way.
        if expected.std() < 0.25 * self._belief.error or speed.std() < 0.03:
            return None
        gaps = (expected[:, None] - expected) * (speed[:, None] - speed)
        return float(gaps.sum() / max(np.abs(gaps).sum(), 1e-12))

    @property
    def is_misled(self) -> bool:
        """The belief has the order wrong, and its favourites are far from the best."""
        agreement = self.agreement
        if not self._belief or len(self._seconds) < 8 or agreement is None or agreement > 0:
            return False
        seen = np.array(list(self._seconds))
        favourites = np.argsort(-self._belief.mean[seen])[:3]
        return bool(self._speeds(seen)[favourites].max() < _MISLED_SPEED)

    def take(self, index: int) -> None:
        self._taken[index] = True
        self._order[index] = None

    def _is_blind_turn(self) -> bool:
        if not self._belief:
            return True
        agreement, share = self.agreement, 0.5
        if agreement is not None and agreement < 0.2:
            share = 0.75
        elif len(self._seconds) < (_FAITHFUL if self._belief.is_own else 3):
            return False
        self._blind_credit += share
        is_blind = self._blind_credit >= 1
        self._blind_credit -= is_blind
        return is_blind

    def _opening(self, is_blind: bool) -> list[int]:
        taken, belief = np.array(list(self._order), int), self._belief
        if is_blind or not belief:
            passed = sum(map(np.isfinite, self._seconds.values()))
            return [self._far_from(taken)] if len(self._seconds) < _OPENING or passed < 2 else []
        if not len(taken):
            return [int(belief.mean.argmax())]
        if len(taken) < _PORTFOLIO and belief.weights.sum() > 0.5:
            # The config that adds most on the similar problems that the others serve badly.
            gain = (belief.scenarios - belief.scenarios[taken].max(0)).clip(0) @ belief.weights
            if gain.max() > 0.01:
                return [int((gain + 0.1 * belief.mean * (gain > 0)).argmax())]
        return []

    def _far_from(self, taken: np.ndarray) -> int:
        """The loneliest of a few random configs. The loneliest of all would be a corner."""
        options = self._rng.integers(self._configs.rows, size=4 * _OPTIONS)
        options = options[~self._taken[options]]
        if len(options) < _OPTIONS:
            options = self._rng.permutation(np.flatnonzero(~self._taken))[: 4 * _OPTIONS]
        embedding = self._embedding
        if self._rng.random() < 0.5:
            options = options[np.argsort(-embedding.roundness[options], kind="stable")]
        options = options[:_OPTIONS]
        scale = np.sqrt(embedding.weights)[embedding.view_of_coordinate]
        points = (embedding.points(rows) * scale for rows in (options, taken[-64:]))
        return int(options[similarity(*points).max(1, initial=0).argmin()])

    def _outlook(self, is_blind: bool, count: int) -> Outlook:
        seen = self._seen()
        speed, belief = self._speeds(seen), self._belief
        passed = speed > 0
        pool = self._pool(seen[np.argsort(-speed)[:3]], len(seen), count)
        if is_blind or not belief:
            # A failure counts as a little worse than the slowest, or it would drown the rest.
            spread = speed[passed].std() if passed.sum() > 1 else 1
            scores = np.where(passed, speed, speed[passed].min(initial=1) - spread / 2)
            process, unit = self._blind, max(scores.std(), 1e-3)
            mean = np.full(self._configs.rows, scores.mean(), np.float32)
            mean += _ROUND_BONUS * unit * self._roundness
        else:
            process, unit, mean = self._informed, belief.error, belief.mean
            scores = speed * (mean[seen][passed].sum() / max(speed.sum(), 1e-30))
            floor = np.minimum(scores[passed].min(initial=1), mean[seen]) - unit
            scores = np.where(passed, scores, floor.clip(0))
        doubt = _DISTURBED_DOUBT * np.isin(seen, list(self._disturbed))
        points = (
            self._all_points if len(pool) == self._configs.rows else self._embedding.points(pool)
        )
        posterior = process.posterior(seen, (scores - mean[seen]) / unit, doubt, pool, points)
        posterior.mean += mean[pool] / unit
        if not (is_blind and belief):
            self.expected = mean.copy() if belief else np.full(len(mean), -np.inf, np.float32)
            self.expected[pool] = posterior.mean * unit
        best = scores.max(initial=-np.inf) / unit
        outlook = Outlook(posterior, pool, best, 1.0 if is_blind else self._daring())
        for index in [index for index in self._order if index not in self._seconds][-16:]:
            outlook.believe(index)
        return outlook

    def _daring(self) -> float:
        best, fruitless = np.inf, 0
        for seconds in self._seconds.values():
            best, fruitless = (seconds, 0) if seconds < _GAIN * best else (best, fruitless + 1)
        return min(_MOST_DARING, _LEAST_DARING + _DARING_PER_TRY * fruitless)

    def _seen(self) -> np.ndarray:
        """Beyond a limit, the fastest half and a sample of the rest."""
        seen = np.array(sorted(self._seconds, key=self._seconds.__getitem__), int)
        if len(seen) <= _MOST_SEEN:
            return seen
        half = _MOST_SEEN // 2
        return np.r_[seen[:half], self._rng.choice(seen[half:], half, replace=False)]

    def _speeds(self, seen: np.ndarray) -> np.ndarray:
        seconds = np.array([self._seconds[index] for index in seen.tolist()])
        return seconds[np.isfinite(seconds)].min(initial=1e300) / seconds

    def _pool(self, leaders: np.ndarray, seen: int, count: int) -> np.ndarray:
        """All candidates; or of many, the leaders' neighbours, the most promising and a sample."""
        rows, size = self._configs.rows, min(_LARGEST_POOL, _POOL_ENTRIES // max(seen, 1))
        if rows <= size:
            return np.arange(rows)
        appeals = [self._rng.random(rows, np.float32)]
        if self.expected is not None:
            appeals.append(self.expected + 1e-6 * appeals[0])
        for leader in leaders:
            columns = self._configs.columns.values()
            appeals.append(sum((c.codes == c.codes[leader] for c in columns), appeals[0]))
        parts = []
        for number, appeal in enumerate(appeals):
            wanted = min(rows - 1, size // 6 if number else max(size // 3, count))
            parts.append(np.argpartition(np.where(self._taken, np.inf, -appeal), wanted)[:wanted])
        return np.unique(np.concatenate(parts))

    @functools.cached_property
    def _embedding(self) -> Embedding:
        return Embedding.of(self._configs)

    @functools.cached_property
    def _all_points(self) -> np.ndarray:
        return self._embedding.points(np.arange(self._configs.rows))

    @functools.cached_property
    def _roundness(self) -> np.ndarray:
        return self._embedding.roundness - self._embedding.roundness.mean()

    @functools.cached_property
    def _blind(self) -> Process:
        return Process(self._embedding, np.c_[np.ones(self._configs.rows), 0.3 * self._roundness])

    @functools.cached_property
    def _informed(self) -> Process:
        belief = self._belief
        assert belief
        slope = _SLOPE * (belief.mean - belief.mean.max())
        departures = (belief.scenarios - belief.mean[:, None]) * np.sqrt(belief.weights)
        linear = np.c_[slope, departures] / belief.error
        return Process(self._embedding, np.c_[np.ones(len(slope)), linear], _ROUGHNESS)


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    """Threads gain nothing on matrices this small, and spin on while a kernel is timed."""
    return threadpoolctl.ThreadpoolController()
