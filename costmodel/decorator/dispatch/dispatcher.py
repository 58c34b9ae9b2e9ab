"""Which config a new call gets, in each mode."""

import contextlib
import dataclasses
import fcntl
import logging
from collections.abc import Iterator
from typing import Any

from ...core.cache import keep
from ...core.paths import cache_folder
from ...core.values import config_key
from ...errors import ContextLost, TuningError, explain, warn
from ...interop import pytorch
from ...measure.trial import Trial
from ...store import StoredChoice
from . import deployed, measuring, records, reuse, untuned
from .call import Invocation
from .choice import SOURCES, Choice, Explanation
from .searching import searched
from .settings import Settings

_PREDICTED = 8  # configs to fall back on
_MOST_BUCKETS = 1024
_FATAL = ("runtime_error", "memory_error", "timeout")
_FELL_BACK = "failed, so its baseline runs, though it has passed no check."
_CHECKED_LATER = "It is checked again on the first call whose data can tell."
logger = logging.getLogger(__name__)
_is_locked = [False]


class Dispatcher:
    """Reuses a stored choice if it can, and otherwise tunes, checks or predicts, by mode."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._warned: set[str] = set()
        self._latest: dict[str, StoredChoice] = {}  # by `kind`, in case there is no store

    def choose(
        self, call: Invocation, earlier: Choice | None = None, is_stale: bool = False
    ) -> Choice:
        """Choose a config for the call. If that fails, fall back on the baseline with a warning.

        `earlier` is the choice that this call's key had until its code or data changed. `is_stale`
        says that it has become slow, so stored choices are ignored.
        """
        if call.worker.is_capturing(call.stream, call.uses_torch):
            return self.untried(call, "a graph is being captured (call it once before that)")
        mode, stored = self._settings.mode, [] if is_stale else self.stored(call)
        try:
            if not (choice := reuse.reusable(call, stored)):
                if mode != "tune" and not stored:
                    untuned.record(call)
                if earlier and earlier.record and not stored and not is_stale:
                    stored = [earlier.record]
                choice = self._decide(call, stored, is_stale)
                self._report_coverage(call, choice)
            if choice.record:
                keep(self._latest, call.kind, choice.record, _MOST_BUCKETS)
            return choice if mode == "tune" else dataclasses.replace(choice, seconds=None)
        except (Warning, ContextLost):  # a `Warning` is raised if warnings are errors
            raise
        except Exception as error:
            # A baseline that crashed or hung in the worker would do the same to the application.
            fatal = (t.config for t in getattr(error, "trials", ()) if t.status in _FATAL)
            if call.baseline is None or config_key(call.baseline) in map(config_key, fatal):
                raise
            self._warn_once("fallback", f"tuning {call.name} {_FELL_BACK} {explain(error)}")
            return Choice(call.baseline, "baseline")

    def preview(self, call: Invocation) -> Explanation:
        """Explain what `choose` would return, or would try first, without launching anything."""
        mode, stored = self._settings.mode, self.stored(call)
        if choice := reuse.reusable(call, stored):
            return choice.explained(call.shape)
        for record in stored:
            for config, _ in records.usable_configs(call, record):
                return records.choice_of(call, record, config).explained(call.shape, True)
        if mode == "tune":
            return Explanation(pending="search")
        for record in self._earlier(call):
            for config in call.legal([record.config]):
                return records.choice_of(call, record, config).explained(call.shape, True)
        ranked, source, is_checked = self._ranked(call, mode)
        if ranked:
            return Choice(ranked[0], source).explained(call.shape, is_checked)
        if call.baseline is not None:
            return Choice(call.baseline, "baseline").explained(call.shape)
        return Explanation(note="no winner is stored, and there is no baseline")

    def untried(self, call: Invocation, cause: str) -> Choice:
        """Choose without any launch: the bucket's winner, the baseline, or the top-ranked one."""
        for record in self.stored(call):
            for config, verdict in records.usable_configs(call, record):
                covering = verdict if verdict and call.is_covered_by(verdict) else None
                if (covering or "alignments" not in (verdict or ())) and call.builds(config):
                    choice = records.choice_of(call, record, config, covering)
                    return dataclasses.replace(choice, is_final=bool(covering))
        if call.baseline is not None:
            return Choice(call.baseline, "baseline", is_final=False)
        predicted = call.predicted_configs() if self._settings.mode != "tune" else []
        for config in filter(call.builds, predicted):
            return Choice(config, "pretuned", is_final=False)
        said = f"{call.name} is not tuned, since {cause}; its top-ranked config runs, unchecked"
        self._warn_once("untried", said)
        ranked = call.task.ranker().favourites(_PREDICTED)
        return Choice(next(filter(call.builds, ranked), ranked[0]), "prediction", is_final=False)

    def stored(self, call: Invocation) -> list[StoredChoice]:
        """The stored choices for this call's bucket that are still valid."""
        is_fresh = self._settings.mode == "tune" and self._settings.options.fresh
        own = [self._latest[call.kind]] if call.kind in self._latest else []
        return records.current(call, own + ([] if is_fresh else self._known(call, call.kind)))

    def _decide(self, call: Invocation, stored: list[StoredChoice], is_stale: bool) -> Choice:
        """Choose when no verdict covers the call: check a stored config, or else search."""
        if (mode := self._settings.mode) != "tune":
            return reuse.checked_again(call, stored) or self._untimed(call, mode, stored)
        with _tuning_lock(call):
            # Another process may have tuned it while this one waited.
            latest = [] if is_stale else self.stored(call)
            if latest != stored and (choice := reuse.reusable(call, latest)):
                return choice
            stored = latest or stored
            choice = reuse.checked_again(call, stored)
            if choice and (record := choice.record):
                call.store.write(lambda store: store.add_choice(record))
                return choice
            family = [] if self._settings.options.fresh else self._known(call, family=call.family)
            closure = self._settings.closure
            own = [c for c in family if c.details.get("closure", closure) == closure]
            return searched(call, own, has_failed=bool(stored))

    def _earlier(self, call: Invocation) -> list[StoredChoice]:
        """The stored choices for this bucket and device, even those for other source code."""
        return [c for c in self._known(call, call.kind) if c.target == call.target.model]

    def _ranked(self, call: Invocation, mode: str) -> tuple[list[Any], str, bool]:
        """Configs ranked by the file or the model, their source, and whether to check them."""
        winners = deployed.load(self._settings.winners)
        selected = winners.ranking(call.name, call.target.model, call.shape)
        is_checked = self._settings.options.reference is not None
        ranked = call.legal(selected, most=_PREDICTED)
        if not ranked and (predicted := call.predicted_configs()):
            return predicted, "pretuned", is_checked or call.baseline is not None
        if ranked or mode != "predict":
            return ranked, "selector", is_checked
        prediction = (ranker := call.task.ranker()).prediction
        ranked = ranker.favourites(_PREDICTED * bool(prediction or call.baseline is None))
        # A prediction from other kernels replaces a baseline only if it gives the same answer.
        is_guess = bool(prediction and not prediction.is_of_kernel)
        return ranked, "prediction", is_checked or (is_guess and call.baseline is not None)

    def _known(
        self, call: Invocation, kind: str | None = None, family: str | None = None
    ) -> list[StoredChoice]:
        """Choices of this kind or family: the store's, newest first, then the winners file's."""
        stored = call.store.read(lambda store: store.choices(call=kind, family=family)) or []
        filed = deployed.load(self._settings.winners).choices
        return stored + [c for c in filed if c.call == kind or c.family == family]

    def _untimed(self, call: Invocation, mode: str, refuted: list[StoredChoice]) -> Choice:
        """Choose in predict or frozen mode. Warn once if the deployed config cannot be used."""
        complaints = [records.mismatch_of_file(call)]
        outcome = "no config runs"
        try:
            choice = self._first_usable(call, mode, refuted, complaints)
            outcome = f"{choice.config} runs, from {SOURCES[choice.source]}"
            return choice
        finally:
            if said := "; ".join(dict.fromkeys(filter(None, complaints))):
                self._warn_once("deployed", f"{said}. In {mode} mode {outcome}.")

    def _first_usable(
        self, call: Invocation, mode: str, refuted: list[StoredChoice], complaints: list[str | None]
    ) -> Choice:
        """An earlier winner or runner-up, else a ranked config, else the baseline.

        `refuted` are records whose configs have just failed a check on this call.
        """
        known = refuted + self._earlier(call)
        ranked, source, is_checked = self._ranked(call, mode)
        earlier = call.legal(f for c in known[:2] for f in (c.config, *records.rivals_of(c)))
        stored = earlier or ranked * (source != "prediction")
        if stored and not call.builds(stored[0]):
            complaints.append(f"the stored config {stored[0]} of {call.name} no longer compiles")
        choice, failures = reuse.first_right(call, earlier, earlier[1:])
        if choice:
            return dataclasses.replace(choice, source=records.source_of(known[0]))
        failed = {trial.key for trial in failures} | {config_key(c.config) for c in refuted}
        usable = [config for config in ranked if config_key(config) not in failed]
        more: list[Trial] = []
        if not is_checked and not refuted:
            choice = next((Choice(c) for c in usable if call.builds(c)), None)
        elif not refuted or call.options.reference is not None or call.baseline is not None:
            choice, more = measuring.first_that_passes(call, usable)
        if choice:
            return dataclasses.replace(choice, source=source)
        failures += more
        has_failed = config_key(call.baseline) in {trial.key for trial in failures}
        is_wrong = any(trial.status != "compile_error" for trial in more)
        if call.baseline is not None and not has_failed and not is_wrong:
            return Choice(call.baseline, source="baseline")
        cause = "no ranked config passed" if ranked or known else "no winner is stored"
        cause += ", and there is no baseline" * (call.baseline is None)
        message = f"{call.name} cannot run in {mode} mode on {call.shape}: {cause}"
        raise TuningError(message, failures)

    def _report_coverage(self, call: Invocation, choice: Choice) -> None:
        if note := choice.gaps.note:
            said = f"{call.name}: {note}. {_CHECKED_LATER}"
            logger.info(said)
            if choice.gaps.is_total and not self._settings.options.also_check:
                self._warn_once("coverage", said)

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warn(message)


@contextlib.contextmanager
def _tuning_lock(call: Invocation) -> Iterator[None]:
    """Hold a file lock, so that only one process on this host tunes this call at a time.

    The lock is best effort. It is skipped where its holder might wait for a process that waits for
    the lock: if kernels run in this process, or if this is one of several ranks. For the same
    reason the reference runs before the lock is taken, when `call.options` is read.
    """
    with contextlib.ExitStack() as stack:
        if call.options.isolate and not pytorch.is_one_of_several_ranks() and not _is_locked[0]:
            with contextlib.suppress(OSError):
                (folder := cache_folder() / "locks").mkdir(parents=True, exist_ok=True)
                fcntl.lockf(stack.enter_context(open(folder / call.key[:2], "w")), fcntl.LOCK_EX)
            _is_locked[0] = True
            stack.callback(_is_locked.__setitem__, 0, False)
        yield
