"""`pretune`: record a program's tunable launches, choose their configs, and write the file."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..core import display
from ..core.patching import override
from ..core.paths import StrPath
from ..core.values import counted, to_json, whole_number
from ..decorator.dispatch import deployed
from ..decorator.dispatch.pretuned import PredictedChoice, Signature
from ..errors import warn
from ..interop.pytorch import StandIn
from ..space import candidates_of
from ..targets import Target, boards
from ..tuning.task import Task
from .launches import SavedLaunches, shape_key
from .picks import Pick, build_all
from .recording import Recorder, recording

_MOST_BUILDS = 100
_LOG_WIDTH = 200  # of a table that goes to no terminal
_NOTHING = (
    "pretune met no launch with a choice of configs, so it wrote nothing. It covers "
    "triton.autotune, triton_autotune, @autotune and exhaustive_search"
)


def pretune(
    target: Target | str | Iterable[Target | str],
    *,
    out: StrPath = "winners.json",
    launches: StrPath | None = None,
    builds: int = 3,
    quiet: bool = False,
) -> contextlib.AbstractContextManager[list[PredictedChoice]]:
    """Within it, tunable launches are recorded. At its end, their configs go into a winners file.

    torch seems to have the target GPU, but large tensors hold no data and no kernel runs. The
    choices are predicted: they are compiled, but neither timed nor checked. They are written even
    if the block raises. `with ... as choices` gives a list, which has them afterwards.

    Args:
        target: A GPU such as "H100", or several. The program sees the first.
        out: The winners file. What it has for other launches and GPUs is kept.
        launches: A file in which to save the launches, for `costmodel train --launches`.
        builds: How many of each launch's best configs are compiled, to see that they fit.
        quiet: Print no progress and no table.
    """
    named = [target] if isinstance(target, str) or not isinstance(target, Iterable) else target
    if not (targets := list({one.name: one for one in map(boards.known_gpu, named)}.values())):
        raise ValueError("pretune needs a target, such as 'H100'")
    if whole_number("builds", builds, least=1) > _MOST_BUILDS:
        raise ValueError(f"builds must be at most {_MOST_BUILDS}, not {builds}")
    if os.environ.get("TRITON_INTERPRET", "0").lower() in ("1", "true", "on", "yes", "y"):
        raise ValueError("pretune needs Triton's compiler, so TRITON_INTERPRET must not be set")
    file = _writable(out)
    deployed.load_to_update(file)
    saved = None if launches is None else SavedLaunches.to_update(_writable(launches))
    if saved and saved.file == file:
        raise ValueError(f"the winners and the launches cannot both go into {file}")
    return _session(_Pretuner(targets, builds, saved, quiet), file)


@contextlib.contextmanager
def _session(pretuner: "_Pretuner", file: Path) -> Iterator[list[PredictedChoice]]:
    choices: list[PredictedChoice] = []
    try:
        with recording(pretuner.targets[0], pretuner):
            yield choices
        if not pretuner.picks:
            warn(_NOTHING)
    finally:
        choices += pretuner.finish(file) if pretuner.picks else []


class _Pretuner(Recorder):
    """It ranks each new launch for every target, and leaves the builds for the end."""

    def __init__(
        self, targets: list[Target], builds: int, saved: SavedLaunches | None, quiet: bool
    ) -> None:
        super().__init__()
        self.targets, self._builds, self._saved = targets, builds, saved
        self.picks: dict[tuple[str, str], Pick] = {}  # by signature and space, and by target
        self._is_quiet = quiet
        self._log = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)
        self._shows_progress = os.environ.get("COSTMODEL_PROGRESS") != "0" and not quiet

    def choose(self, signature: Signature, task: Task) -> Any:
        legal = candidates_of(task.space, signature.shape, self.targets[0])
        values = {name: column.levels for name, column in legal.table.columns.items()}
        key = to_json([signature, values, legal.counts.legal])
        if known := self.picks.get((key, self.targets[0].name)):
            return task.first if (own := legal.own(known.first)) is None else own
        for target in self.targets:
            self.picks[key, target.name] = pick = Pick(signature, task, target, self._builds)
        if self._saved:
            self._saved.add(signature, task, self.targets[0])
        if self._shows_progress:
            said = f"{counted(pick.size, 'config')} of {signature.kernel}"
            self._log.print(f"costmodel: ranked {said}, {display.shape(signature.shape)}")
        return self.picks[key, self.targets[0].name].first

    def finish(self, file: Path) -> list[PredictedChoice]:
        if self._saved:
            self._saved.write()
        choices = []
        for target in self.targets:
            picks = [pick for pick in self.picks.values() if pick.target is target]
            with override(StandIn, target=self.targets[0]):  # for the compilers' processes
                self._build(picks, target)
            outcomes = [pick.outcome() for pick in picks]
            if own := [one for one in outcomes if isinstance(one, PredictedChoice)]:
                _merge(file, own)
            if own and not self._is_quiet:
                _show(own, file)
            choices += own
            for pick, cause in zip(picks, outcomes, strict=True):
                if isinstance(cause, str):
                    where = f"on {display.shape(pick.signature.shape)} for {target.name}"
                    warn(f"{pick.signature.kernel} is left out {where}, since {cause:.1000}")
        return choices

    def _build(self, picks: list[Pick], target: Target) -> None:
        label = TextColumn("{task.description}", markup=False)
        columns = label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        with Progress(*columns, console=self._log, disable=not self._shows_progress) as bar:
            task = bar.add_task(f"costmodel: compiling for {target.name}", total=None)
            build_all(picks, target, lambda total: bar.update(task, total=total, advance=1))


def _writable(path: StrPath) -> Path:
    """The program may change the working folder, and an error is better now than at its end."""
    file = Path(path).expanduser().absolute()
    folder = next(parent for parent in file.parents if parent.exists())
    if file.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{file} cannot be written; name a file in a folder that you may write to")
    return file


def _merge(file: Path, new: list[PredictedChoice]) -> None:
    def key(one: PredictedChoice) -> str:
        target = boards.driver_name(Target(one.target))
        return to_json(
            [one.module, one.kernel, target, shape_key(one.shape, one.labels), one.kinds]
        )

    replaced = set(map(key, new))
    kept = [one for one in deployed.load_to_update(file).predictions if key(one) not in replaced]
    deployed.update(file, predictions=list(map(dataclasses.asdict, sorted(kept + new, key=key))))


def _show(choices: list[PredictedChoice], file: Path) -> None:
    out = display.console()
    out.width = out.width if out.is_terminal else _LOG_WIDTH
    table = display.table("kernel", "shape", "pick", "limited by", "may be beaten by", left=4)
    for one in choices:
        doubt = "unknown" if one.headroom is None else f"up to {max(one.headroom - 1, 0.01):.0%}"
        pick = {name: value for name, value in one.configs[0].items() if value is not None}
        about = (
            display.shape(one.shape),
            display.fields(pick) or "the defaults",
            one.limited_by or "unknown",
        )
        table.add_row(one.kernel, *about, doubt)
    out.print(table)
    out.print(
        f"\nWrote {counted(len(choices), 'choice')} for {choices[0].target} to {file}. "
        "They are predicted: none has been timed or checked."
    )
