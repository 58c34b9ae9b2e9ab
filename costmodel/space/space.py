"""The product of some parameters' values, less what constraints remove."""

import copy
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import explain
from ..targets import Target
from ..values import digest, normalise, to_json
from .config import Config

LARGEST_SPACE = 10_000_000
KINDS = ("dependency", "memory", "alignment", "target", "numeric")


@dataclass(frozen=True)
class Constraint:
    test: Callable[..., Any]
    reason: str
    kind: str
    needs: tuple[str, ...]  # which of "shape" and "target" it receives


class Space:
    """Parameters and their values, as keywords or as one mapping.

    A space is immutable. It may hold 10 million configs before constraints.
    """

    def __init__(
        self, parameters: Mapping[str, Iterable[Any]] | None = None, /, **named: Iterable[Any]
    ) -> None:
        if parameters is not None and not isinstance(parameters, Mapping):
            raise TypeError("Space takes keywords or one mapping, as in Space(tile=[16, 32])")
        if twice := set(parameters or ()) & set(named):
            raise ValueError(f"parameter {min(twice)!r} is given twice")
        given = {**(parameters or {}), **named}
        if not given:
            raise ValueError("the space is empty: it has no parameters")
        self._parameters = {name: _distinct(name, values) for name, values in given.items()}
        self._constraints: tuple[Constraint, ...] = ()
        self._rows: np.ndarray | None = None

    def require(
        self, test: Callable[..., Any], reason: str = "", *, kind: str = "dependency"
    ) -> "Space":
        """A new space with only the configs for which `test(config)` is true.

        If `test` has parameters named `shape` or `target`, it receives them.
        """
        if not callable(test):
            raise TypeError(f"a constraint must be a function of the config, not {test!r}")
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
        names = list(inspect.signature(test).parameters)[1:]
        needs = tuple(name for name in ("shape", "target") if name in names)
        reason = reason or f"constraint {len(self._constraints) + 1}"
        narrowed = copy.copy(self)
        narrowed._constraints = (*self._constraints, Constraint(test, reason, kind, needs))
        narrowed._rows = None
        return narrowed

    @property
    def size(self) -> int:
        """The number of legal configs. Constraints on shape or target apply only in a search."""
        return len(self._legal_rows())

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Config]:
        return map(self._config_at, self._legal_rows().tolist())

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={values}" for name, values in self._parameters.items())
        return f"Space({parameters}) with {len(self._constraints)} constraints"

    def _digest(self) -> str:
        return digest([normalise(self._parameters), [c.reason for c in self._constraints]])

    def _config_at(self, row: int) -> Config:
        chosen = []
        for name, values in reversed(self._parameters.items()):
            row, index = divmod(row, len(values))
            chosen.append((name, values[index]))
        return Config(reversed(chosen))

    def _legal_rows(self) -> np.ndarray:
        if self._rows is None:
            self._rows = self._filter({})[0]
        return self._rows

    def _rows_for(self, shape: Mapping[str, Any] | None, target: Target | None) -> np.ndarray:
        """Positions in the full product of the legal configs; an error if there are none."""
        known = {"shape": None if shape is None else Config(shape), "target": target}
        context = {name: value for name, value in known.items() if value is not None}
        if not any(name in context for c in self._constraints for name in c.needs):
            context = {}
        rows = self._filter(context)[0] if context else self._legal_rows()
        if not len(rows):
            removed = self._filter(context)[1]
            causes = "; ".join(f"{reason!r} removed {count}" for reason, count in removed)
            raise ValueError(f"the space is empty: {causes}")
        return rows

    def _filter(self, context: dict[str, Any]) -> tuple[np.ndarray, list[tuple[str, int]]]:
        total = math.prod(map(len, self._parameters.values()))
        if total > LARGEST_SPACE:
            raise ValueError(
                f"the space has {total:,} configs before constraints; "
                f"the limit is {LARGEST_SPACE:,}"
            )
        tests = [
            (constraint, {name: context[name] for name in constraint.needs})
            for constraint in self._constraints
            if all(name in context for name in constraint.needs)
        ]
        if not tests:
            return np.arange(total), []
        rows, removed = [], [0] * len(tests)
        pairs = [[(name, value) for value in values] for name, values in self._parameters.items()]
        for row, config in enumerate(map(Config, itertools.product(*pairs))):
            for position, (constraint, extra) in enumerate(tests):
                try:
                    legal = constraint.test(config, **extra)
                except Exception as error:
                    raise ValueError(
                        f"the constraint {constraint.reason!r} failed on {config}: {explain(error)}"
                    ) from error
                if not legal:
                    removed[position] += 1
                    break
            else:
                rows.append(row)
        reasons = [constraint.reason for constraint, _ in tests]
        return np.array(rows, np.int64), list(zip(reasons, removed, strict=True))


def _distinct(name: str, values: Iterable[Any]) -> list[Any]:
    if not isinstance(name, str):
        raise TypeError(f"a parameter's name must be a string, not {name!r}")
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"parameter {name!r} needs a list of values, such as [{values!r}]")
    listed = values.tolist() if isinstance(values, np.ndarray) else limited(values, repr(name))
    if isinstance(values, set | frozenset):
        listed.sort(key=repr)
    distinct: dict[str, Any] = {}
    for value in listed:
        distinct.setdefault(to_json(normalise(value)), value)
    if not distinct:
        raise ValueError(f"the space is empty: parameter {name!r} has no values")
    return list(distinct.values())


def limited(items: Iterable[Any], what: str) -> list[Any]:
    listed = list(itertools.islice(items, LARGEST_SPACE + 1))
    if len(listed) > LARGEST_SPACE:
        raise ValueError(f"{what} has too many entries; the limit is {LARGEST_SPACE:,}")
    return listed
