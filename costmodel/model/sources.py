"""Where a search's first belief comes from: a given model, the store, or a shipped model."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from ..columns import Table
from ..errors import warn
from ..features import Extractor
from ..paths import StrPath
from ..store import Journal, Problem
from . import files
from .belief import Belief
from .generic import generic_belief, tiled
from .model import Model
from .prior import Prior
from .stored import stored_prior

ModelChoice = StrPath | Model | Literal[False] | None
# The number of a user's own runs at which they count as much as a shipped model.
_SHIPPED_RUNS = 60
_GENERIC_RUNS = 10


def as_model(choice: ModelChoice) -> Model | Literal[False] | None:
    if choice is None or choice is False or isinstance(choice, Model):
        return choice
    if not isinstance(choice, str | os.PathLike):
        raise TypeError(f"model must be a path, None or False, not {choice!r:.80}")
    path = Path(choice).expanduser().absolute()
    status = path.stat() if path.exists() else None
    return _loaded(path, status and (status.st_ino, status.st_mtime_ns, status.st_size))


def shipped_models() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    folder = package / "models" if (package / "models").is_dir() else package.parent / "models"
    return {path.stem: path for path in sorted(folder.glob("*.zip"))}


def believer(
    choice: ModelChoice,
    journal: Journal,
    candidates: Table,
    problem: Problem,
    tiles: Mapping[str, str],
    extractors: Sequence[Extractor],
) -> Callable[[Table], Belief | None]:
    """For these candidates or others like them, from the store as it is now."""
    sources: list[tuple[Callable[[Table], Belief | None], float]] = []

    def of_prior(prior: Prior) -> Callable[[Table], Belief]:
        return lambda table: prior.belief(table, problem, extractors)

    def of_generic(model: Model) -> Callable[[Table], Belief | None]:
        return lambda table: generic_belief(model.generic, table, problem, tiles)

    if model := as_model(choice):
        if prior := model.prior_for(problem.kernel, candidates):
            return of_prior(prior)
        if isinstance(choice, Model) or of_generic(model)(candidates):
            return of_generic(model)
        warn(f"the model {choice} knows nothing that applies to {problem.kernel}, and is not used")

    own, runs = (
        journal.read(lambda store: stored_prior(store, problem.kernel, tiles, extractors)),
        0,
    )
    if own and own.overlap(candidates):
        sources.append((of_prior(own), runs := len(own.history)))
    if choice is not False and runs < 20 * _SHIPPED_RUNS:
        if bundled := _shipped_prior(problem, candidates):
            sources.append((lambda table: bundled.belief(table, problem).borrowed(), _SHIPPED_RUNS))
        elif (
            runs < 20 * _GENERIC_RUNS
            and tiled(candidates, problem, tiles)
            and (shipped := _shipped("generic"))
        ):
            sources.append((of_generic(shipped), _GENERIC_RUNS))

    def blended(table: Table) -> Belief | None:
        parts = [(belief, share) for source, share in sources if (belief := source(table))]
        return Belief.blend(parts) if parts else None

    return blended


def _shipped_prior(problem: Problem, candidates: Table) -> Prior | None:
    """A user's kernel may share a bundled one's name, so the parameters must match too."""
    prior = (shipped := _shipped(problem.kernel)) and shipped.priors.get(problem.kernel)
    if not prior or prior.history.configs.columns.keys() != candidates.columns.keys():
        return None
    # What suits a CPU says little about a GPU.
    kinds = {known.target.kind for known in prior.history.problems}
    return prior if problem.target.kind in (None, *kinds) else None


def _shipped(name: str) -> Model | None:
    return as_model(shipped_models().get(name)) or None


@functools.lru_cache(maxsize=8)
def _loaded(path: Path, _version: object) -> Model:
    return files.load(path)
