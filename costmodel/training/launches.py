"""Runs from elsewhere as training data: recorded launches give them their structure."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.labels import either_way, labelled
from ..core.values import is_number, to_json
from ..model.dataset import Dataset
from ..pretuning.launches import SavedLaunches
from ..store import Problem, Times
from ..structure import describe
from ..targets import Target

_MOST_LOSERS = 300  # for each problem that has only winners


class _Launch:
    """One recorded launch. Its configs are told apart by the parameters that vary among them."""

    def __init__(self, saved: SavedLaunches, entry: dict[str, Any]) -> None:
        self.saved, self.entry, self.configs = saved, entry, entry["configs"]
        self.shape = labelled(entry["shape"], entry["labels"])
        names = sorted({name for config in self.configs for name in config})
        self._varied = [n for n in names if len({to_json(c.get(n)) for c in self.configs}) > 1]
        self._rows = {self._key(config): row for row, config in enumerate(self.configs)}

    def row_of(self, config: Mapping[str, Any]) -> int | None:
        return self._rows.get(self._key(config))

    def is_of(self, problem: Problem) -> bool:
        """The problem's shape may leave out sizes, as an engine's table leaves out the depth."""
        own, theirs = either_way(self.shape), either_way(problem.shape)
        kinds = {n: value for n, value in self.shape.items() if not is_number(value)}
        places = {name: place for place, name in self.shape.names.items()}
        has_kinds = all(name in theirs or places.get(name) in theirs for name in kinds)
        return has_kinds and bool(problem.shape) and problem.shape.items() <= own.items()

    def _key(self, config: Mapping[str, Any]) -> str:
        return to_json([config.get(name) for name in self._varied])


class Launches:
    """The launches of some files, by the problems that they belong to."""

    def __init__(self, files: Sequence[SavedLaunches]) -> None:
        self._by_name: dict[str, list[_Launch]] = collections.defaultdict(list)
        for launch in (_Launch(saved, entry) for saved in files for entry in saved.entries()):
            kernel, module = launch.entry["kernel"], launch.entry["module"]
            for name in (kernel, f"{module}.{kernel}"):
                self._by_name[name].append(launch)

    def with_losers(self, times: Times) -> Times:
        """Where a problem has only winners, add the launch's other configs as not the best."""
        configs, rows, added = dict(times.configs), times.rows, [times.rows]
        ids = {to_json(config): id for id, config in configs.items()}
        next_id, rng = max(configs, default=0) + 1, np.random.default_rng(0)
        for id in np.setdiff1d(rows["problem"], rows["problem"][~rows["is_best"]]).tolist():
            if not (launch := self._of(times.problems[id])):
                continue
            best = {launch.row_of(configs[one]) for one in rows["config"][rows["problem"] == id]}
            others = [row for row in range(len(launch.configs)) if row not in best]
            losers = np.zeros(min(len(others), _MOST_LOSERS) * (best != {None}), rows.dtype)
            losers["problem"], losers["seconds"] = id, math.nan
            for at, row in enumerate(rng.permutation(others)[: len(losers)]):
                config = launch.configs[row]
                losers["config"][at] = own = ids.setdefault(to_json(config), next_id + len(ids))
                configs[own] = config
            added.append(losers)
        return dataclasses.replace(times, configs=configs, rows=np.concatenate(added))

    def described(self, data: Dataset) -> Dataset:
        """The data, with a structure for each further row whose launch was recorded."""
        found: dict[Any, dict[int, Any]] = collections.defaultdict(dict)
        for index, problem in enumerate(data.problems):
            if problem.target.kind != "cpu" and (launch := self._of(problem)):
                rows = np.setdiff1d(data.rows_of(index), data.described).tolist()
                places = {row: launch.row_of(data.configs.record(row)) for row in rows}
                known = {row: place for row, place in places.items() if place is not None}
                launches = launch.saved.descriptors(launch.entry, list(known.values()))
                found[problem.target].update(zip(known, launches, strict=True))
        if not any(found.values()):
            raise ValueError(
                "none of the recorded launches has the kernel, shape and config of a stored run "
                f"that lacks a structure. They are of: {', '.join(self._by_name):.300}"
            )
        for target, by_row in filter(lambda pair: pair[1], found.items()):
            structure = describe(list(by_row.values()), target, math.inf)
            data = data.with_structure(np.array(list(by_row)), structure)
        return data

    def _of(self, problem: Problem) -> _Launch | None:
        """The latest that was recorded for the problem's GPU, or else for any."""
        fitting = [one for one in self._by_name.get(problem.kernel, ()) if one.is_of(problem)]
        is_own = [Target(one.entry["target"]).model == problem.target.model for one in fitting]
        return [None, *fitting, *itertools.compress(fitting, is_own)][-1]
