"""Which candidates to try next: the prior, corrected by a Gaussian process on fresh times."""

import numpy as np
from scipy.special import ndtr

from ..columns import Table
from ..features import plain


class Ranker:
    def __init__(self, configs: Table, prior: np.ndarray | None, seed: int) -> None:
        columns = [np.nan_to_num(v) for v in plain.categories(configs).values()]
        for values in plain.numbers(configs).values():
            levels, codes = np.unique(values, return_inverse=True)
            columns.append(codes / max(1, len(levels) - 1))
        self._points = np.array([np.zeros(configs.rows), *columns]).T
        self._prior = prior
        self._rng = np.random.default_rng(seed)
        self._seconds: dict[int, float] = {}
        self.taken = np.zeros(configs.rows, bool)
        self.expected = prior

    def observe(self, index: int, seconds: float, disturbed: bool) -> None:
        self._seconds[index] = seconds
        self.taken[index] = True

    def choose(self, count: int) -> list[int]:
        free = np.flatnonzero(~self.taken)
        passed = sum(map(np.isfinite, self._seconds.values()))
        if self._prior is None and passed < 4:
            chosen = self._spread(min(count, len(free)))
        else:
            chosen = free[np.argsort(-self._gain()[free], kind="stable")[:count]].tolist()
        self.taken[chosen] = True
        return chosen

    def _spread(self, count: int) -> list[int]:
        chosen = []
        for _ in range(count):
            free = np.flatnonzero(~self.taken)
            options = self._rng.choice(free, min(len(free), 8), replace=False)
            closeness = self._similarity(options, np.flatnonzero(self.taken)).max(1, initial=0)
            chosen.append(int(options[closeness.argmin()]))
            self.taken[chosen[-1]] = True
        return chosen

    def _gain(self) -> np.ndarray:
        mean = np.full(len(self.taken), 0.5) if self._prior is None else self._prior
        seen, speed = np.array(list(self._seconds)), 1 / np.array(list(self._seconds.values()))
        if not speed.any():
            return mean
        scores = speed * mean[seen].sum() / speed.sum()
        across = self._similarity(np.arange(len(mean)), seen)
        solved = np.linalg.solve(across[seen] + 0.05 * np.eye(len(seen)), across.T)
        self.expected = mean + (scores - mean[seen]) @ solved
        spread = scores.std() * np.sqrt((1 - (across.T * solved).sum(0)).clip(1e-6))
        spread += 1e-3
        z = (self.expected - scores.max()) / spread
        return spread * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))

    def _similarity(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        a, b = self._points[rows], self._points[others]
        squared = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
        distance = np.sqrt(3 * squared.clip(0))
        return (1 + distance) * np.exp(-distance)
