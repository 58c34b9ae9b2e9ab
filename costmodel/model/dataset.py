"""The one form in which models get data: to learn from, to predict, and to be tested on."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core.columns import ABSENT, Table
from ..core.labels import Names, relabelled, renamed
from ..core.values import to_json
from ..features import Rows
from ..store import Problem, Times
from ..structure import Structure, stored_structure
from .neighbours import Neighbourhood

# A config that is known only to be not among the best scores at most this.
NOT_BEST_SCORE = 0.8
_DISTURBED_WEIGHT = 0.2
_FEWEST_SAMPLED = 50  # problems


@dataclass(frozen=True)
class Dataset:
    """A row for each problem and config, with its structure and its label where those are known.

    A label is a time, a failure, or whether the config is among the best of its problem's rows.
    Rows are sorted by kernel and problem.
    """

    problems: Sequence[Problem]
    problem: np.ndarray  # each row's position in `problems`
    configs: Table
    seconds: np.ndarray  # infinite for a failure, and NaN for a row that was not timed
    weight: np.ndarray  # how far each label is trusted; 0 for a row that has none
    is_best: np.ndarray  # the label of a row that was not timed
    # The structure of the rows in `described`, in their order. Often they are a small part.
    described: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    structure: Structure = field(default_factory=dict)
    # By kernel, a name that it shares with others of the same body. They are held out together.
    families: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls, times: Times, details: Callable[[np.ndarray], Iterable[Any]] | None = None
    ) -> "Dataset":
        """The same runs give the same dataset, in whatever order they were stored.

        `details` gives the stored details of runs by their ids, which hold their structure.
        """
        runs, known = times.rows, times.problems
        problem_ids = sorted(known, key=lambda id: (known[id].kernel, known[id].key))
        config_ids = sorted(times.configs, key=lambda id: to_json(times.configs[id]))
        problem = _positions(runs["problem"], problem_ids)
        config = _positions(runs["config"], config_ids)
        pair = np.unique(problem * len(config_ids) + config, return_inverse=True)[1]
        # Repeats become their median. A disturbed time counts only where there is no clean one,
        # and a label without a time only where there is neither.
        grade = np.where(np.isnan(runs["seconds"]), 3 - runs["is_best"], runs["disturbed"])
        np.minimum.at(best_grade := np.full(len(runs), 3), pair, grade)
        usable = np.flatnonzero(grade == best_grade[pair])
        order = usable[np.lexsort((runs["seconds"][usable], pair[usable]))]
        _, starts, counts = np.unique(pair[order], return_index=True, return_counts=True)
        lower, upper = order[starts + (counts - 1) // 2], order[starts + counts // 2]
        by_kernel = itertools.groupby(map(known.__getitem__, problem_ids), lambda p: p.kernel)
        whole = cls(
            [one for _, own in by_kernel for one in _labelled_alike(list(own))],
            problem[lower],
            Table.of([times.configs[id] for id in config_ids]).take(config[lower]),
            (runs["seconds"][lower] + runs["seconds"][upper]) / 2,
            np.where(runs["disturbed"][lower], _DISTURBED_WEIGHT, 1.0),
            runs["is_best"][lower],
        )
        if details and (some := np.flatnonzero(runs["is_described"])).size:
            np.maximum.at(newest := np.full(len(whole), -1), pair[some], runs["id"][some])
            rows = np.flatnonzero(newest >= 0)
            targets = (whole.problems[at].target for at in whole.problem[rows].tolist())
            whole = whole.with_structure(rows, stored_structure(details(newest[rows]), targets))
        return whole.passing()

    @classmethod
    def unlabelled(cls, problem: Problem, configs: Table) -> "Dataset":
        """Candidates, for a model to predict."""
        zeros = np.zeros(configs.rows, int)
        return cls([problem], zeros, configs, zeros * np.nan, zeros, zeros > 0)

    @classmethod
    def joined(cls, parts: Sequence["Dataset"]) -> "Dataset":
        """One after another. All must have some structure, and no two the same problem."""
        firsts = np.cumsum([(0, 0), *((len(one.problems), len(one)) for one in parts)], axis=0)
        return cls(
            [problem for one in parts for problem in one.problems],
            np.concatenate([one.problem + firsts[at, 0] for at, one in enumerate(parts)]),
            Table.of([record for one in parts for record in one.records()]),
            np.concatenate([one.seconds for one in parts]),
            np.concatenate([one.weight for one in parts]),
            np.concatenate([one.is_best for one in parts]),
            np.concatenate([one.described + firsts[at, 1] for at, one in enumerate(parts)]),
            {n: np.concatenate([one.structure[n] for one in parts]) for n in parts[0].structure},
            {kernel: family for one in parts for kernel, family in one.families.items()},
        )

    def with_structure(self, rows: np.ndarray, structure: Structure) -> "Dataset":
        """Adds that of these rows. One that has a structure already keeps it."""
        usable = np.flatnonzero(~np.isnan(structure["is_refused"]))
        described, firsts = np.unique(np.r_[self.described, rows[usable]], return_index=True)
        joined = {
            name: np.r_[self.structure.get(name, []), values[usable]][firsts]
            for name, values in structure.items()
        }
        return replace(self, described=described, structure=joined)

    def __len__(self) -> int:
        return len(self.seconds)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Each problem's first row, and then the number of rows."""
        return np.searchsorted(self.problem, np.arange(len(self.problems) + 1))

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """The problem's best time divided by this one: 1 is best, and 0 a failure."""
        best = np.fmin.reduceat(self.seconds, self.starts[:-1])[self.problem]
        is_timed = np.isfinite(self.seconds)
        scores = np.where(self.is_best, 1, NOT_BEST_SCORE * self.is_bound)
        return np.divide(best, self.seconds, out=scores, where=is_timed)

    @property
    def is_bound(self) -> np.ndarray:
        """Which rows' scores are only upper bounds, as all that is known is that they lost."""
        return np.isnan(self.seconds) & ~self.is_best

    @property
    def has_times(self) -> np.ndarray:
        """For each problem, whether any of its rows has one."""
        return np.bincount(self.problem, np.isfinite(self.seconds)) > 0

    @property
    def is_instructive(self) -> bool:
        """Whether any two configs can be compared."""
        return len(self) > len(self.problems)

    @property
    def weight_to_learn(self) -> np.ndarray:
        """The best of a few runs may be far from the best, so such labels count for less."""
        counts = np.diff(self.starts)[self.problem]
        return self.weight * (counts - 0.9) / (counts + 1)

    def surprise(self) -> np.ndarray:
        """On a log scale, how much faster each run was than its config and problem suggest."""
        with np.errstate(divide="ignore"):
            speed = np.where(self.scores > 0, np.log(self.scores), np.nan)
        config = np.unique(self.configs.row_ids(), return_inverse=True)[1]
        for group in (self.problem, config, self.problem):
            counts = np.bincount(group, ~np.isnan(speed)).clip(1)
            speed -= (np.bincount(group, np.nan_to_num(speed)) / counts)[group]
        return speed

    @functools.cached_property
    def values(self) -> dict[str, set[str]]:
        """Those of each parameter, as JSON."""
        return {name: set(map(to_json, c.levels)) for name, c in self.configs.columns.items()}

    @functools.cached_property
    def varied(self) -> set[str]:
        """The parameters that take several values, `folded`."""
        return folded(name for name, column in self.configs.columns.items() if column.varies)

    def may_be_of(self, parameters: Iterable[str]) -> bool:
        """Whether these may be runs of a kernel with those parameters, however they are spelt."""
        return self.varied <= folded(parameters) <= folded(self.configs.columns)

    @functools.cached_property
    def dimensions(self) -> set[str]:
        return {name for problem in self.problems for name in problem.shape}

    @functools.cached_property
    def labels(self) -> Names:
        """The names of the shapes' entries, if those were read from a kernel's arguments."""
        return next((p.context["labels"] for p in self.problems if "labels" in p.context), {})

    @property
    def rows(self) -> Rows:
        """As feature extractors take them."""
        shapes, targets = [p.shape for p in self.problems], [p.target for p in self.problems]
        return Rows(self.configs, shapes, targets, self.problem)

    @functools.cached_property
    def neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.problems, np.diff(self.starts))

    def scores_on(self, problem: int, candidates: Table) -> np.ndarray:
        """NaN for a candidate that has no row in that problem."""
        found = self.configs.take(rows := self.rows_of(problem)).find(candidates)
        return np.where(found == ABSENT, np.nan, self.scores[rows][found])

    def family_of(self, problem: Problem) -> str:
        return self.families.get(problem.kernel, problem.kernel)

    def rows_of(self, problem: int) -> np.ndarray:
        return np.arange(self.starts[problem], self.starts[problem + 1])

    def records(self) -> list[dict[str, Any]]:
        return [self.configs.record(row) for row in range(len(self))]

    def each_problem(self) -> Iterator["Dataset"]:
        return (self.take(self.rows_of(index)) for index in range(len(self.problems)))

    @functools.cached_property
    def kernels(self) -> Mapping[str, "Dataset"]:
        """Its rows by kernel."""
        names = list(dict.fromkeys(problem.kernel for problem in self.problems))
        if len(names) == 1:
            return {names[0]: self}
        kernel = np.array([names.index(problem.kernel) for problem in self.problems], int)
        return {name: self.only(np.flatnonzero(kernel == at)) for at, name in enumerate(names)}

    def where(self, test: Callable[[Problem], object]) -> "Dataset":
        return self.only(index for index, problem in enumerate(self.problems) if test(problem))

    def only(self, problems: Iterable[int]) -> "Dataset":
        return self.take(np.flatnonzero(np.isin(self.problem, list(problems))))

    def passing(self) -> "Dataset":
        """Without problems where nothing passed: there the set-up was at fault, not the configs."""
        return self.only(np.unique(self.problem[np.isfinite(self.seconds) | self.is_best]))

    def instructive(self) -> "Dataset":
        """The kernels that have two configs to compare."""
        useless = {name for name, own in self.kernels.items() if not own.is_instructive}
        return self.where(lambda problem: problem.kernel not in useless) if useless else self

    def timed(self) -> "Dataset":
        """The rows with a time or a failure."""
        return self.take(np.flatnonzero(~np.isnan(self.seconds))).passing()

    def sample(self, runs: int) -> "Dataset":
        """About this many runs: whole problems if they are small, and always their best."""
        if len(self) <= runs:
            return self
        rng, count = np.random.default_rng(0), len(self.problems)
        some = self.only(rng.permutation(count)[: max(_FEWEST_SAMPLED, count * runs // len(self))])
        is_kept = (rng.random(len(some)) < runs / len(some)) | (some.scores == 1)
        return some.take(np.flatnonzero(is_kept))

    def take(self, rows: np.ndarray) -> "Dataset":
        kept, problem = np.unique(self.problem[rows], return_inverse=True)
        first, last = (np.searchsorted(self.described, rows, side) for side in ("left", "right"))
        described = np.flatnonzero(first < last)
        return Dataset(
            [self.problems[index] for index in kept],
            problem,
            self.configs.take(rows).compact(),
            self.seconds[rows],
            self.weight[rows],
            self.is_best[rows],
            described,
            {name: values[first[described]] for name, values in self.structure.items()},
            self.families,
        )

    def check_tiles(self, tiles: Mapping[str, str]) -> None:
        """Refuses a declared tile that no kernel has."""
        for parameter, dimension in tiles.items():
            column = str(parameter).partition("[")[0]
            if not any(
                column in own.configs.columns and dimension in own.dimensions
                for own in self.kernels.values()
            ):
                entry = f"{parameter}={dimension}"
                raise ValueError(f"tiles has {entry!r}, which is no kernel's PARAMETER=DIMENSION")


def fold(name: str) -> str:
    """The same for `BLOCK_M`, `block-m` and `blockM`."""
    return name.lower().replace("_", "").replace("-", "")


def folded(names: Iterable[str]) -> set[str]:
    return set(map(fold, names))


def _labelled_alike(problems: list[Problem]) -> list[Problem]:
    """Imported runs may know by position what others know by name."""
    names = next((p.context["labels"] for p in problems if p.context.get("labels")), None)

    def alike(problem: Problem) -> Problem:
        by_position = relabelled(problem.shape, {})
        if (
            not names
            or problem.context.get("labels") == names
            or not any(map(renames, by_position))
        ):
            return problem
        return replace(problem, shape=by_position, context=problem.context | {"labels": names})

    def renames(label: str) -> bool:
        return renamed(label, names or {}) != label

    return list(map(alike, problems))


def _positions(ids: np.ndarray, order: list[int]) -> np.ndarray:
    position = np.zeros(max(order, default=0) + 1, np.int64)
    position[order] = np.arange(len(order))
    return position[ids]
