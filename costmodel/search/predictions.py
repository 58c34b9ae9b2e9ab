"""What a search expects of its configs, as a table for people to read."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..backends import Kernel, cubin
from ..backends.base import as_kernels
from ..backends.extraction import record_for
from ..core.values import counted, normalise_fields
from ..errors import SetupError, TrialFailure, disk_errors, explain, warn
from ..measure.builder import LocalBuilder
from ..options import Factory
from ..processes import ProcessGroup
from ..structure import with_resources
from ..targets import Target, catalogue
from .ranker import Ranker, Survey

MOST_BUILT = 500  # in one call
_BUILD_LIMIT_S = 60
_RESOURCES = ("threads", "registers", "shared_bytes", "stack_bytes")


class Predictions:
    """Those of one search.

    `errors` has why candidates failed, by their numbers, and gets those of builds too. `refusal`
    is why the compiler's front end has refused every config, if it has.
    """

    def __init__(
        self, ranker: Ranker, factory: Factory | None, errors: dict[int, str], refusal: str | None
    ) -> None:
        self._ranker, self._candidates, self._factory = ranker, ranker.candidates, factory
        self._errors, self._refusal = errors, refusal
        self._resources: dict[int, dict[str, Any]] = {}

    def frame(self, count: int | None, build: bool) -> Any:
        import pandas

        scores, seconds = _expected(survey := self._ranker.survey())
        rows = np.argsort(-scores, kind="stable")[:count]
        if build:
            numbers = self._build(list(self._candidates.configs_in(survey.table, rows)))
            scores, seconds = _expected(survey := self._ranker.survey())
            rows = survey.table.find(self._candidates.table_of(numbers))
            rows = rows[np.argsort(-scores[rows], kind="stable")]
        columns: dict[str, Any] = {}
        for name, column in survey.table.columns.items():
            levels = [tuple(v) if isinstance(v, list) else v for v in column.levels] + [None]
            columns[f"config.{name}"] = [levels[code] for code in column.codes[rows].tolist()]
        reading, unknown = survey.reading, np.full(len(scores), None)
        columns |= {"score": scores[rows], "seconds": seconds[rows]}
        columns["limited_by"] = (reading.limited_by if reading else unknown)[rows]
        built = self._by_row(survey, self._resources)
        for name in _RESOURCES:
            values = (reading.resources[name] if reading else unknown).astype(float)
            values[list(built)] = [own.get(name, math.nan) for own in built.values()]
            columns[name] = values[rows].round()
        columns["is_built"] = np.isin(rows, list(built))
        refused = np.intersect1d(survey.refused, rows).astype(int)
        causes = map(self._why_refused, self._candidates.configs_in(survey.table, refused))
        errors = dict(zip(refused.tolist(), causes, strict=True)) | dict.fromkeys(built)
        errors |= self._by_row(survey, self._errors)
        said = [errors.get(row, self._refusal) for row in rows.tolist()]
        return pandas.DataFrame(columns | {"error": pandas.Series(said, dtype=object)})

    def _by_row(self, survey: Survey, by_number: Mapping[int, Any]) -> dict[int, Any]:
        rows = survey.table.find(self._candidates.table_of(by_number)).tolist()
        return dict(zip(rows, by_number.values(), strict=True))

    def _made(self, config: Any) -> tuple[Kernel, ...] | TrialFailure:
        assert self._factory
        try:
            return as_kernels(self._factory(config))
        except SetupError:
            raise
        except Exception as error:
            return TrialFailure("compile_error", f"the factory raised {explain(error)}")

    def _why_refused(self, config: Any) -> str:
        if isinstance(made := self._made(config), TrialFailure):
            return made.message
        return "its grid is empty, or the compiler refuses it; build=True says why"

    def _build(self, configs: Sequence[Any]) -> list[int]:
        """Returns their numbers among the candidates."""
        ranker, target = self._ranker, self._ranker.problem.target
        _check_buildable(len(configs), self._factory, target)
        wanted: dict[Any, Any] = {self._candidates.index(config): config for config in configs}
        done = self._resources.keys() | self._errors.keys()
        made = {index: self._made(wanted[index]) for index in wanted if index not in done}
        kernels = {index: own for index, own in made.items() if isinstance(own, tuple)}
        with (
            disk_errors(),
            contextlib.closing(ProcessGroup()) as group,
            contextlib.closing(LocalBuilder(group, target, _BUILD_LIMIT_S)) as builder,
        ):
            found = dict(zip(kernels, builder.needs_of_all([*kernels.values()]), strict=True))
        builds = []
        for index, own in made.items():
            failure: object = (needs := found.get(index, own))
            if isinstance(needs, list):
                structure = record_for(kernels[index], target).get("structure", {})
                builds.append((wanted[index], with_resources(structure, needs)))
                self._resources[index], failure = (
                    with_resources({}, needs),
                    cubin.excess(needs, target),
                )
            if isinstance(failure, TrialFailure):
                self._errors[index] = failure.message
                ranker.put_last(wanted[index])
        ranker.tell_builds(builds)
        if made and not self._refusal and self._errors.keys() >= wanted.keys():
            index, config = next(iter(wanted.items()))
            warn(
                f"{ranker.problem.kernel} cannot be built for {target.name} with the "
                f"{counted(len(wanted), 'config')} that came first. For example, "
                f"{normalise_fields(config)}: {self._errors[index]:.1000}"
            )
        return list(wanted)


def _expected(survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """Each row's score and seconds. The times so far set the scale, or else the model does."""
    times, scale = survey.times, math.nan
    scores = np.full(survey.table.rows, np.nan)
    scores = scores if survey.scores is None else survey.scores.astype(float).clip(0)
    if passed := [scores[row] * seconds for row, seconds in times.items() if seconds < math.inf]:
        scale = float(np.median(passed)) or min(times.values())
    scores[list(times)] = [scale / seconds if passed else 0 for seconds in times.values()]
    if not passed and survey.reading:
        usable = np.flatnonzero(np.isfinite(survey.reading.seconds))
        best = usable[np.nan_to_num(scores[usable]).argmax()]
        scale = scores[best] * survey.reading.seconds[best]
    seconds = scale / np.where(scores > 0, scores, np.nan)
    return scores / np.nanmax(scores, initial=1e-30), seconds


def _check_buildable(count: int, factory: Factory | None, target: Target) -> None:
    if not factory:
        raise ValueError("build=True needs a Search that was given a factory")
    if not (target.kind or target.arch or catalogue.architecture_named(target.name)):
        raise ValueError(f"build=True needs a known target, such as 'H100', not {target.name!r}")
    if count > MOST_BUILT:
        raise ValueError(
            f"build=True compiles at most {MOST_BUILT} configs in a call, and not {count:,}; "
            "give a count"
        )
