"""The legal configs of one problem, numbered and stored by column."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..columns import ABSENT, Table
from ..targets import Target
from ..values import fields_of, normalise_fields, to_json
from .constraints import Counts
from .pool import Pool, is_pooled
from .space import Space, limited

_GUESSES = 64


class Listed:
    """Candidates that are few enough to list."""

    def __init__(
        self, space: Space | Iterable[Any], shape: Mapping[str, Any] | None, target: Target | None
    ) -> None:
        self.config: Callable[[int], Any]  # gives back the caller's own object
        if isinstance(space, Space):
            rows, self.counts = space.definition.listed(shape, target)
            if not len(rows):
                raise ValueError(self.counts.emptiness())
            self.table = space.definition.product.table(rows)
            self.config = lambda index: space.definition.product.config(rows[index].tolist())
        else:
            configs = as_list(space)
            table = Table.of([c if type(c) is dict else fields_of(c) for c in configs])
            firsts = np.sort(np.unique(table.row_ids(), return_index=True)[1])
            self.table, self.counts = table.take(firsts), Counts(len(firsts), [])
            self.config = lambda index: configs[firsts[index]]
        self._codes = {
            name: {to_json(level): code for code, level in enumerate(column.levels)}
            for name, column in self.table.columns.items()
        }

    def configs_in(self, table: Table, rows: np.ndarray) -> Iterator[Any]:
        """Of its own table."""
        return map(self.config, rows.tolist())

    def own(self, config: Any) -> Any:
        """The caller's own object for a config, or None if it is not legal."""
        index = self.index(config)
        return None if index is None else self.config(index)

    def index(self, config: Any) -> int | None:
        fields = normalise_fields(config)
        if not fields.keys() <= self._codes.keys():
            return None
        rows = np.arange(self.table.rows)
        for name, column in self.table.columns.items():
            code = self._codes[name].get(to_json(fields[name])) if name in fields else ABSENT
            if code is None:
                return None
            rows = rows[column.codes[rows] == code]
        return int(rows[0]) if len(rows) else None


Candidates = Listed | Pool


def candidates_of(
    space: Space | Iterable[Any],
    shape: Mapping[str, Any] | None,
    target: Target | None,
    seed: int = 0,
) -> Candidates:
    if isinstance(space, Space) and is_pooled(space):
        return Pool(space, shape, target, seed)
    return Listed(space, shape, target)


def as_list(space: Iterable[Any]) -> list[Any]:
    if isinstance(space, Mapping):
        raise TypeError("space is a mapping; wrap it, as in costmodel.Space({'tile': [16, 32]})")
    if isinstance(space, str | bytes) or not isinstance(space, Iterable):
        raise TypeError(f"space must be a costmodel.Space or a sequence of configs, not {space!r}")
    configs = limited(space, "the space")
    if not configs:
        raise ValueError("the space is empty: it has no configs")
    return configs


def first_guesses(space: Space | list[Any], shape: Mapping[str, Any] | None) -> Iterable[Any]:
    """Configs to show a factory before the target is known: the first, then some all over."""
    if isinstance(space, list):
        return _some(space.__getitem__, len(space))
    found = candidates_of(space, shape, None)
    return _some(
        found.config if isinstance(found, Listed) else found.sampled_config, found.table.rows
    )


def _some(config: Callable[[int], Any], size: int) -> Iterable[Any]:
    others = np.random.default_rng(0).choice(size, min(size, _GUESSES), replace=False)
    return map(config, [0, *others[others > 0].tolist()])
