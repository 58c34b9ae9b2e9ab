"""The store as plain CSV."""

import csv
from datetime import UTC, datetime
from typing import Any, TextIO

from ..targets import properties_of
from ..values import to_json
from .database import Store

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def export_csv(store: Store, file: TextIO, kernel: str | None = None) -> None:
    problems = store.problems(kernel)
    shapes = sorted({name for problem in problems.values() for name in problem.shape})
    configs = sorted({name for config in store.times(kernel).configs.values() for name in config})
    writer = csv.writer(file)
    named = [*(f"shape.{name}" for name in shapes), *(f"config.{name}" for name in configs)]
    extra = ["error", "disturbed", "created", "id", "properties", "context", "details"]
    writer.writerow(["kernel", "target", *named, "seconds", "status", *extra])
    for run in store.runs(problems):
        problem = run.problem
        values = [
            *(_cell(problem.shape[name]) if name in problem.shape else "" for name in shapes),
            *(_cell(run.config[name]) if name in run.config else "" for name in configs),
        ]
        writer.writerow(
            [
                protect(problem.kernel),
                protect(problem.target.name),
                *values,
                run.seconds,
                run.status,
                protect(run.error or ""),
                _cell(run.disturbed),
                datetime.fromtimestamp(run.created, UTC).isoformat(timespec="seconds"),
                protect(run.id),
                *map(to_json, (properties_of(problem.target), problem.context, run.details)),
            ]
        )


def protect(text: str) -> str:
    is_risky = text.lstrip(" '").startswith(_FORMULA_STARTS) or (not text.strip("'") and text != "")
    return f"'{text}" if is_risky else text


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return protect(value) or "'"  # an empty cell would mean that the parameter is absent
    return "None" if value is None else to_json(value)
