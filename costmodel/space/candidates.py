"""The legal configs of one problem, numbered and stored by column."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..columns import ABSENT, Column, Table
from ..targets import Target
from ..values import fields_of, normalise, normalise_fields, to_json
from .space import Space, limited

_GUESSES = 64


class Candidates:
    def __init__(
        self, space: Space | Iterable[Any], shape: Mapping[str, Any], target: Target
    ) -> None:
        self.config: Callable[[int], Any]  # gives back the caller's own object
        if isinstance(space, Space):
            rows = space._rows_for(shape, target)
            self.table = _product_table(space._parameters, rows)
            self.config = lambda index: space._config_at(int(rows[index]))
        else:
            configs = as_list(space)
            table = Table.of([c if type(c) is dict else fields_of(c) for c in configs])
            firsts = np.sort(np.unique(table.row_ids(), return_index=True)[1])
            self.table = table.take(firsts)
            self.config = lambda index: configs[firsts[index]]
        self._codes = {
            name: {to_json(level): code for code, level in enumerate(column.levels)}
            for name, column in self.table.columns.items()
        }

    def __len__(self) -> int:
        return self.table.rows

    def own(self, config: Any) -> Any:
        """The caller's own object for a config, or None if it is not legal."""
        index = self.index(config)
        return None if index is None else self.config(index)

    def index(self, config: Any) -> int | None:
        fields = normalise_fields(config)
        if not fields.keys() <= self._codes.keys():
            return None
        rows = np.arange(len(self))
        for name, column in self.table.columns.items():
            code = self._codes[name].get(to_json(fields[name])) if name in fields else ABSENT
            if code is None:
                return None
            rows = rows[column.codes[rows] == code]
        return int(rows[0]) if len(rows) else None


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
    rows = space._rows_for(shape, None) if isinstance(space, Space) else np.arange(len(space))
    others = np.random.default_rng(0).choice(len(rows), min(len(rows), _GUESSES), replace=False)
    for row in rows[[0, *others[others > 0]]].tolist():
        yield space._config_at(row) if isinstance(space, Space) else space[row]


def _product_table(parameters: dict[str, list[Any]], rows: np.ndarray) -> Table:
    columns = {}
    for name, values in reversed(parameters.items()):
        rows, codes = np.divmod(rows, len(values))
        columns[name] = Column([normalise(value) for value in values], codes.astype(np.int32))
    return Table(dict(sorted(columns.items())), len(rows))
