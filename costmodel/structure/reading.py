"""The IR of thousands of configs from reading a few, which are kept in the cache.

Configs mostly differ only in numbers that follow simple laws. Every value of every constant is
read once, which shows where the code branches on one. There the configs are split.
"""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..cache import Cache, keep
from ..values import digest, normalise, to_json
from . import laws, template
from .sketch import Code

_FORMAT = 1
_CONFIRMATIONS = 2  # reads beyond those that cover every value
_MOST_KEPT = 32


@dataclass
class _Readings:
    """All that has been read of one kernel."""

    forms: list[str] = field(default_factory=list)
    # By the constants as JSON: the number of the form and its numbers, or None if it was refused.
    found: dict[str, Any] = field(default_factory=dict)


class Budget:
    """For one description. Configs that it does not reach stay unread."""

    def __init__(self, seconds: float, reads: int = 150) -> None:
        self._left, self._deadline = reads, time.monotonic() + seconds

    def spend(self) -> bool:
        self._left -= 1
        return self._left >= 0 and time.monotonic() < self._deadline


@dataclass(frozen=True)
class Group:
    """Rows that have one form. It is empty if they cannot be read, and None if they are refused."""

    rows: np.ndarray
    form: str | None
    numbers: list[np.ndarray] = field(default_factory=list)


_kept: dict[str, _Readings] = {}


def read(code: Code, constants: Sequence[tuple[Any, ...]], budget: Budget) -> list[Group]:
    """`constants` are distinct. Rows that are in no group could not be read in time."""
    key = digest(["structure", _FORMAT, code.key])
    if not (readings := _kept.get(key)):
        stored = json.loads(Cache().get(key) or "{}")
        readings = keep(_kept, key, _Readings(**stored), _MOST_KEPT)
    # Another thread may be reading the same kernel, so this one adds to a copy.
    own = _Readings(readings.forms.copy(), readings.found.copy())
    groups = list(_Reader(code, constants, own, budget).groups())
    if len(own.found) > len(readings.found):
        Cache().put(key, json.dumps(vars(keep(_kept, key, own, _MOST_KEPT))).encode())
    return groups


class _Reader:
    """Its points are the wanted constants, and then those that were read for earlier searches."""

    def __init__(
        self, code: Code, wanted: Sequence[tuple[Any, ...]], readings: _Readings, budget: Budget
    ) -> None:
        self._code, self._wanted, self._readings = code, wanted, readings
        self._budget = budget
        earlier = list(map(json.loads, readings.found))
        columns = [[*own, *(e[at] for e in earlier)] for at, own in enumerate(_columns(wanted))]
        self._constants = list(zip(*columns, strict=True)) or [()] * (len(wanted) + len(earlier))
        self._levels = np.array(list(map(_levels, columns)), int).T.reshape(
            len(self._constants), -1
        )
        is_number = [all(type(value) is int for value in column) for column in columns]
        self._is_number = np.array(is_number, bool)
        numeric = [column for column, is_one in zip(columns, is_number, strict=True) if is_one]
        self._numbers = np.array(numeric, float).T.reshape(len(self._constants), -1)
        self._found = dict(enumerate(readings.found.values(), len(wanted)))
        self._order = np.random.default_rng(0).random(len(wanted))

    def groups(self) -> Iterator[Group]:
        points = np.arange(len(self._constants))
        for part in self._split(points, np.flatnonzero(~self._is_number)):
            yield from self._solve(part)

    def _solve(self, points: np.ndarray) -> Iterator[Group]:
        if not len(rows := points[points < len(self._wanted)]):
            return
        refused = self._cover(points, rows)
        yield Group(rows[refused], None)
        rows, points = rows[~refused], np.setdiff1d(points, rows[refused])
        while len(rows) and (known := [p for p in points.tolist() if self._found.get(p)]):
            forms = np.array([self._found[p][0] for p in known])
            if forms.min() < forms.max():
                yield from self._solve_apart(points, known, forms)
                return
            numbers = np.array([self._found[p][1] for p in known], float).T
            distinct, slots = np.unique(numbers, axis=0, return_inverse=True)
            at = self._numbers[known], self._numbers[rows]
            fitted = []
            for values in distinct:
                if (options := laws.extend(values, *at)) is None:
                    yield from self._solve_apart(points, known, values)
                    return
                fitted.append(options)
            doubt = sum((options.std(0) > 0 for options in fitted), np.zeros(len(rows)))
            if not doubt.any() or not self._read(row := rows[doubt.argmax()]):
                columns = [options[0].astype(np.int64) for options in fitted]
                yield Group(rows, self._readings.forms[forms[0]], [columns[s] for s in slots.flat])
                return
            if not self._found[row]:
                yield Group(np.array([row]), None)
                rows = rows[rows != row]

    def _cover(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Read until each value has worked once or failed twice. Returns which rows are refused."""
        levels = self._levels[rows]
        while True:
            worked = [p for p in points.tolist() if self._found.get(p)]
            failed = [p for p in points.tolist() if self._found.get(p, True) is None]
            is_open, failures = self._count(levels, worked) == 0, self._count(levels, failed)
            is_read = self._is_among(levels, worked + failed)
            is_refused = (is_open & (failures > 1)).any(1) | self._is_among(levels, failed)
            suspects, unseen = (is_open & (failures == 1)).sum(1), is_open.sum(1)
            # A value under suspicion is tried again beside values that are known to work.
            appeal = np.where(suspects, 1 / (1 + unseen), unseen) + self._order[rows] / 100
            appeal[is_refused | is_read] = -1
            widest = max((len(np.unique(column)) for column in levels.T), default=0)
            is_enough = len(worked) >= widest + _CONFIRMATIONS and appeal.max() < 0.01
            if appeal.max() < 0 or is_enough or not self._read(rows[appeal.argmax()]):
                return is_refused

    def _count(self, levels: np.ndarray, points: list[int]) -> np.ndarray:
        """For each row and constant, how many of the points have the same value."""
        return (levels[:, None] == self._levels[points]).sum(1)

    def _is_among(self, levels: np.ndarray, points: list[int]) -> np.ndarray:
        return (levels[:, None] == self._levels[points]).all(2).any(1)

    def _solve_apart(
        self, points: np.ndarray, known: list[int], outcome: np.ndarray
    ) -> Iterator[Group]:
        """By the constant whose values best tell the outcomes apart."""
        is_other = outcome[:, None] != outcome

        def confusion(column: np.ndarray) -> float:
            is_same = column[:, None] == column
            if is_same.all():
                return np.inf
            return ((is_same & is_other).sum() + 0.5) / (is_same.sum() - len(column) + 1)

        best = min(range(self._levels.shape[1]), key=lambda c: confusion(self._levels[known, c]))
        for part in self._split(points, np.array([best])):
            yield from self._solve(part)

    def _split(self, points: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
        if not len(columns):
            return [points]
        part = np.unique(self._levels[points][:, columns], axis=0, return_inverse=True)[1].ravel()
        return [points[part == number] for number in range(part.max() + 1)]

    def _read(self, row: int) -> bool:
        """False if there is no time left for it."""
        if not self._budget.spend():
            return False
        forms = self._readings.forms
        try:
            form, numbers = template.split(self._code.read(self._wanted[row]))
        except NotImplementedError:
            form, numbers = "", []
        except Exception:  # a trial, if it comes to one, will say why
            form = None
        forms += [] if form is None or form in forms else [form]
        self._found[row] = None if form is None else [forms.index(form), numbers]
        self._readings.found[to_json(self._constants[row])] = self._found[row]
        return True


def _columns(rows: Sequence[tuple[Any, ...]]) -> Iterator[Sequence[Any]]:
    """Whole numbers stay as they are, and other values become text."""
    for column in zip(*rows, strict=True):
        yield [value if type(value) is int else to_json(normalise(value)) for value in column]


def _levels(column: Sequence[Any]) -> list[int]:
    codes: dict[Any, int] = {}
    return [codes.setdefault(value, len(codes)) for value in column]
