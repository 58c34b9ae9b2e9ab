"""Our tuner behind one of Triton's `Autotuner`s, whose attributes it reads and keeps up to date."""

import contextlib
import copy
import math
import statistics
import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...backends.functions import closed_over
from ...backends.triton import adapter
from ...backends.triton.launch import JitKernel, TritonLaunch
from ...core.cache import Transient, keep
from ...core.values import normalise_fields
from ...errors import NoAgreement, NoRoom, SetupError, TuningError, is_out_of_memory, warn
from ...interop.pytorch import StandIn
from ...measure.trial import Trial
from ..dispatch import reuse
from ..dispatch.choice import Choice, Explanation
from ..dispatch.memory import Memory, locks
from ..dispatch.searching import RANKED
from ..dispatch.table import Entry
from .call import REMEDY, TritonCall, TritonSettings
from .keys import KeyReader, Values, key_reader, sizes_of
from .ranks import Ranks, agreed, checked_alone, choice_in_lockstep
from .request import Request

MOST_KEYS = 16_384
_LARGEST_SAVED_BYTES = 4 << 30


class Ready(NamedTuple):
    """A cached config, which calls with the same key launch with no further check."""

    config: Any
    meta: dict[str, Any]
    their_key: Hashable
    grid: Any  # of the first such call, unless it was a function
    sizes: Any


@dataclass
class CompileCounts:
    """The compiles of one kernel, for `Patch.summary`. A binary is a config and its constants."""

    keys: set[Hashable] = field(default_factory=set)  # Triton's
    offered: set[Hashable] = field(default_factory=set)  # binaries that Triton would have built
    built: set[Hashable] = field(default_factory=set)

    def add(self, call: TritonCall, chosen: Any) -> None:
        self.keys.add(call.their_key)
        self.offered.update((call.kinds, id(config)) for config in call.space)
        self.built.update((call.kinds, own) for own in (*call.bound.built, id(chosen)))


class Attachment:
    """Holds an `Autotuner`'s `Tuner` and compile counts. A copy or pickle starts without them."""

    def __init__(self, request: Request) -> None:
        self.request, self.tally = request, CompileCounts()
        self._tuner: Any = None
        self._given: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Attachment, (self.request,)

    def tuner(self, theirs: Any) -> "Tuner":
        """The current `Tuner`. A new one is made if the configs, keys or pruning have changed."""
        if StandIn.recorder:
            return StandIn.recorder.tuner_for(theirs, self.request)
        pruning = theirs.early_config_prune, theirs.perf_model, theirs.configs_top_k
        if (given := (theirs.configs, len(theirs.configs), theirs.keys, pruning)) != self._given:
            with locks[0]:
                if given != self._given:
                    self._tuner, self._given = Tuner(theirs, self.request, self.tally), given
        return self._tuner


class Tuner:
    """Chooses and launches the configs of one Triton kernel. It is made at the first call.

    `theirs` is always Triton's `Autotuner`. That holds this object, so no reference to it is kept.
    """

    def __init__(self, theirs: Any, request: Request, tally: CompileCounts) -> None:
        self._request, self._tally, self._has_choice = request, tally, len(theirs.configs) > 1
        if request.falls_back and (cause := adapter.what_is_unusual(theirs)):
            raise SetupError(cause)
        self._kernel = kernel = JitKernel(theirs, request.scratch)
        # The interpreter gives no IR to extract features from, so no model can say when to stop.
        k = "auto" if kernel.is_compiled and not request.has_k else request.options.k
        self.settings = TritonSettings(
            title=kernel.function.__qualname__,
            own_mode=request.mode,
            own_winners=request.winners,
            options=request.options.replace(k=k, on_trial=self._note),
            dynamic=request.axes_of(theirs.arg_names),
            closure=closed_over(kernel.function),
            theirs=copy.copy(theirs),
            kernel=kernel,
        )
        self._memory, self._own = Memory(self.settings, Entry, Transient()), threading.local()
        self._readers: dict[Hashable, KeyReader] = {}  # by a call's keywords and types
        self._read: KeyReader = lambda *_: None  # that of the last call
        self._ready: dict[Hashable, Ready] = {}
        self._lockstep: dict[Hashable, tuple[Hashable, Choice]] = {}  # by Triton's key
        # The entries of Triton's cache that were set here, as opposed to by the user.
        self._ours: dict[Hashable, Any] = vars(theirs).setdefault("_costmodel_entries", {})
        self._tuned_names = {name for config in theirs.configs for name in config.kwargs}

    def ready(self, theirs: Any, args: Values, kwargs: dict[str, Any]) -> Ready:
        """The config of this call, which is tuned first if need be."""
        found = self._ready.get(key := self._read(args, kwargs) or self._key(args, kwargs))
        grid = kwargs.get("grid")
        if found and found.grid and grid != found.grid and sizes_of(args, kwargs) == found.sizes:
            found = self._ready.get(key := (*key, str(grid)))
        if found:
            cached = theirs.cache.get(found.their_key)
            if cached is found.config or cached is self._ours.get(found.their_key):
                return found
        config, is_settled = self._slow_path(theirs, key, call := self.invocation(args, kwargs))
        about = (None, None) if callable(grid) else (grid, sizes_of(args, kwargs))
        found = Ready(config, config.all_kwargs(), call.their_key, *about)
        return keep(self._ready, key, found, MOST_KEYS) if is_settled else found

    def launch(self, ready: Ready, args: Values, kwargs: dict[str, Any]) -> Any:
        fn = self._kernel.fn
        if ready.config.pre_hook is not None:
            ready.config.pre_hook(dict(zip(fn.arg_names, args, strict=False)) | kwargs | ready.meta)
        if self._kernel.is_compiled:
            return fn.run(*args, **kwargs, **ready.meta)
        with adapter.INTERPRETER_LOCK:
            return fn.run(*args, **kwargs, **ready.meta)

    def prepare(self, args: Values, kwargs: dict[str, Any]) -> None:
        (call := self.invocation(args, kwargs)).is_preparing = True
        choice, _ = self._choose(self._key(args, kwargs), call)
        TritonLaunch(call.bound, choice.config).build(None)

    def explain(self, args: Values, kwargs: dict[str, Any]) -> Explanation:
        key, call = self._key(args, kwargs), self.invocation(args, kwargs)
        try:
            choice = self._untried(key, call, ranks := self._ranks(call))
            if not choice and ranks and call.their_key in self._lockstep:
                known = self._lockstep[call.their_key][1]
                choice = reuse.reusable(call, [known.record] if known.record else [])
                choice = choice or Choice(known.config, known.source)
        except NoRoom as error:
            choice = self._cached(call) or self._memory.dispatcher.untried(call, str(error))
        return choice.explained({}) if choice else self._memory.explain((key, ()), call)

    def _key(self, args: Values, kwargs: dict[str, Any]) -> Any:
        form = *map(type, args), *sorted(zip(kwargs, map(type, kwargs.values()), strict=True))
        if not (read := self._readers.get(form)):
            known = self.settings.theirs.arg_names
            written = self.invocation(args, kwargs).bound.effects[1]
            counted = {*self.settings.theirs.keys, *self._kernel.constants, *kwargs.keys() - known}
            read = key_reader(args, kwargs, known, counted, self.settings.dynamic, written)
            keep(self._readers, form, read, MOST_KEYS)
        self._read = read
        return read(args, kwargs)

    def _slow_path(self, theirs: Any, key: Hashable, call: TritonCall) -> tuple[Any, bool]:
        """Choose a config and update `theirs`. Also returns whether the config may be cached."""
        if call.kwargs.get("warmup"):  # through `@triton.heuristics`, perhaps with no real tensors
            return call.space[0], False
        self._own.timings, their_key, started = {}, call.their_key, time.perf_counter()
        if (given := theirs.cache.get(their_key)) and given is not self._ours.get(their_key):
            self._ours[their_key] = False  # the caller has chosen
            return given, True
        try:
            choice, is_settled = self._choose(key, call)
        except Exception:
            if self._request.falls_back:  # Triton's own choice for this key is then kept
                self._ours[their_key] = False
            raise
        config = choice.config
        if len(self._tally.keys) < MOST_KEYS and given is None and len(call.space) > 1:
            self._tally.add(call, config)
        if self._has_choice:
            # Triton applies `reset_to_zero` after tuning, so do the same.
            if given is None and (len(call.space) > 1 or adapter.times_a_lone_config()):
                self._kernel.reset(call.bound.named | config.all_kwargs(), reset_only=True)
            theirs.cache[their_key] = self._ours[their_key] = config
        if timings := _timings(self._own.timings, choice):
            theirs.configs_timings, theirs.bench_time = timings, time.perf_counter() - started
            adapter.announce(self._kernel.jit, their_key, config, timings, theirs.bench_time)
        return config, is_settled

    def _choose(self, key: Hashable, call: TritonCall) -> tuple[Choice, bool]:
        """Choose a config, and say whether later calls with this key may skip the slow path."""
        errors, entry, ranks = call.bound.errors, None, self._ranks(call)
        try:
            choice = self._untried(key, call, ranks) or (ranks and self._together(ranks, key, call))
            if not choice:
                choice = (entry := self._memory.resolve((key, ()), call)[0]).choice
        except TuningError as error:
            statuses = {trial.status for trial in error.trials}
            if errors and statuses <= {"compile_error", "runtime_error"}:
                raise errors.pop(0) from error  # Triton's own error, which callers may catch
            is_vote = isinstance(error, NoAgreement) or "wrong_result" in statuses
            if is_vote and self.settings.options.reference is None:
                more = "; or name it in scratch=[...]" * isinstance(error, NoAgreement)
                error.args = (f"{error}{more}",)
                error.add_note(REMEDY)
            raise
        except Exception as error:
            if not isinstance(error, NoRoom) and not is_out_of_memory(error):
                raise
            cause = error if isinstance(error, NoRoom) else NoRoom()
            if self._request.falls_back:
                raise cause from None
            choice = self._cached(call) or self._memory.dispatcher.untried(call, str(cause))
            if ranks and call.their_key not in self._lockstep:
                with ranks.failing_together():
                    self._lockstep[call.their_key] = key, (choice := agreed(call, ranks, choice))
            return choice, True
        finally:
            call.bound.drop_errors()
        for message in call.warnings:
            warn(message)
        is_watched = entry and entry.is_watching and not call.bound.writes_unseen
        return choice, choice.is_final and not is_watched

    def _ranks(self, call: TritonCall) -> Ranks | None:
        """None unless other processes must make the same launches."""
        group = self._request.process_group()
        is_lockstep = group is not None or (call.bound.may_wait and len(call.space) > 1)
        return Ranks(group) if is_lockstep and self._has_choice else None

    def _together(self, ranks: Ranks, key: Hashable, call: TritonCall) -> Choice:
        """Choose together with the other ranks, or check alone what they chose for this key."""
        dispatcher = self._memory.dispatcher
        _, known = self._lockstep.get(call.their_key, (None, None))
        # No collective can run yet, so the ranks agree later.
        if call.worker.is_capturing(None, True):
            choice = Choice(known.config) if known else dispatcher.choose(call)
            return replace(choice, is_final=False)
        if known:  # new guards, which perhaps only this rank has seen
            return checked_alone(call, known)
        with locks[0], ranks.failing_together():
            self._refuse_what_cannot_be_undone(call)
            choice = choice_in_lockstep(call, dispatcher, ranks)
        self._lockstep[call.their_key] = key, choice
        return choice

    def _untried(self, key: Hashable, call: TritonCall, ranks: Ranks | None) -> Choice | None:
        """A choice that needs no trial launch, if there is one.

        That is the case if there is only one config, or if the kernel's writes cannot be undone and
        Triton's cache has a config. Raises `NoRoom` if there is too much to save for a trial.
        """
        if ranks:
            checked, choice = self._lockstep.get(call.their_key, (key, None))
            return choice if checked == key else None
        if key in self._memory.by_key:  # so the caller's pruning need not run again
            return None
        if len(call.space) == 1 and self.settings.options.reference is None:
            return Choice(call.space[0], "only config")
        self._refuse_what_cannot_be_undone(call)
        # Its callers expect extra launches only where Triton would make them.
        return self._cached(call) if call.bound.writes_unseen else None

    def _refuse_what_cannot_be_undone(self, call: TritonCall) -> None:
        if self._request.falls_back and (name := call.bound.foreign_pointer):
            raise SetupError(f"its argument {name} is not an ordinary tensor of torch's")
        hooked = next((config for config in call.space if config.pre_hook), call.space[0])
        size = sum(tensor.nbytes for tensor in TritonLaunch(call.bound, hooked).at_risk)
        if size > _LARGEST_SAVED_BYTES:
            raise NoRoom(
                f"it may write {size >> 20:,} MiB, which is over the limit of "
                f"{_LARGEST_SAVED_BYTES >> 20:,} that is saved while configs are tried"
            )

    def _cached(self, call: TritonCall) -> Choice | None:
        """What Triton would do: the config for its key, with no further check."""
        config = self.settings.theirs.cache.get(call.their_key)
        return Choice(config) if config and config in call.space else None

    def invocation(self, args: Values, kwargs: dict[str, Any]) -> TritonCall:
        if conflicts := kwargs.keys() & self._tuned_names:
            raise ValueError(
                f"Conflicting meta-parameters: {', '.join(sorted(conflicts))}. The configs set "
                "them, so a call must not"
            )
        return TritonCall(self.settings, args, kwargs)

    def _note(self, trial: Trial) -> None:
        with contextlib.suppress(AttributeError):  # `prepare` keeps none
            self._own.timings[trial.config] = trial.details.get("samples", ())
        if on_trial := self._request.options.on_trial:
            on_trial(trial)


def _timings(samples: Mapping[Any, Sequence[float]], choice: Choice) -> dict[Any, list[float]]:
    """Times for `configs_timings`: in milliseconds, and infinite for a rejected config.

    The final ranking decides, since a config can be outvoted after its trial was reported.
    """
    passed = choice.record.details["finalists"] if choice.record else []
    return {
        config: [1e3 * statistics.median(own) if own and is_right else math.inf] * 3
        for config, own in samples.items()
        for is_right in [len(passed) >= RANKED or normalise_fields(config) in passed]
    }
