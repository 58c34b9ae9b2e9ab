"""One decorated function's choices in memory, and the launch that any call may take."""

import contextlib
import functools
import itertools
import logging
import os
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from .. import cuda
from ..arrays import device_index, fill_with_zeros
from ..backends import Kernel, as_kernels
from ..measure.blindness import Inputs
from .dispatcher import Dispatcher
from .invocation import Choice, Invocation
from .settings import Settings

T = TypeVar("T")
Kernels = Sequence[Kernel]
_WATCH_EVERY = 32  # calls
_SLOW_IN_A_ROW = 8
_MOST_VARIANTS = 256
_EAGER_CHECKS = 4  # on other data that may give an idle answer too; then ever more rarely
logger = logging.getLogger(__name__)
# One search at a time, or they would disturb each other. A reference may call a tuned function.
_locks = [threading.RLock()]
os.register_at_fork(after_in_child=lambda: _locks.insert(0, threading.RLock()))


class Arguments(NamedTuple):
    """Of one call."""

    args: Any
    kwargs: dict[str, Any]
    stream: Any


class Tuned:
    """A chosen config, with the code that it was checked as.

    On a CPU, it notices when the time that it won with no longer holds.
    """

    def __init__(self, settings: Settings, choice: Choice, now: Invocation, is_watched: bool):
        self.choice, self.factory = choice, functools.partial(settings.factory, choice.config)
        self._uses_torch, self._is_lent = now.uses_torch, not settings.options.isolate
        self.context = 0
        if now.device != "cpu":
            self.gpu = device_index(now.device)
            self.context = cuda.context_of(self.gpu)
            self.current_context = cuda.cupy().cuda.driver.ctxGetCurrent
            self.current_stream = cuda.stream_reader(now.uses_torch)
        self._slow, self.is_stale = 0, False
        self.unwatched = itertools.cycle([True] * (_WATCH_EVERY - 1) + [False])
        self.plain_kind: Any = None  # of a lone kernel that needs nothing but its launch
        self.memo: dict[Any, Any] = {}
        self.variants: list[Tuned] = []  # for the same key, where the factory made other code
        self.calls = self.checks = 0  # while its check has blind spots
        # Far beyond it, since an application's caches are colder than a benchmark's.
        self._limit_s = 3 * choice.seconds + 2e-4 if is_watched and choice.seconds else float("inf")

    def bind(self, call: Arguments) -> Kernels:
        """The kernels of the call that it was chosen for, whose code alone it will launch."""
        kernels = self.kernels(call)
        self._tests = [(type(kernel), kernel.recogniser()) for kernel in kernels]
        self.recognises = self._tests[0][1]
        return kernels

    def kernels(self, call: Arguments) -> Kernels:
        return as_kernels(self.factory(*call.args, **call.kwargs))

    def admits(self, kernels: Kernels) -> bool:
        pairs = zip(kernels, self._tests, strict=False)
        is_same = (
            type(kernel) is kind and recognises(kernel) for kernel, (kind, recognises) in pairs
        )
        return len(kernels) == len(self._tests) and all(is_same)

    @property
    def is_blind(self) -> bool:
        return bool(self.choice.blind) and self.calls < self.choice.blind.calls_to_watch

    def needs_check(self, kernels: Kernels, call: Arguments) -> bool:
        """Whether this call's data can show a fault that the earlier checks' could not."""
        if not self.is_blind:
            return False
        if self.context and cuda.launch_on(
            self.gpu, call.stream, self._uses_torch, cuda.is_capturing
        ):
            return False
        self.calls += 1
        inputs = Inputs(kernels, [call.args, call.kwargs], self._is_lent)
        is_due = self.checks < _EAGER_CHECKS or self.calls.bit_count() == 1
        return inputs.can_tell(self.choice.blind, if_only_other=is_due)

    def run(self, kernels: Kernels, stream: Any) -> Any:
        if self.context:
            launch = functools.partial(self._launch, kernels)
            cuda.launch_on(self.gpu, stream, self._uses_torch, launch)
        else:
            self.watch(self._launch, kernels)
        if len(kernels) == 1 and not self.is_blind:
            self.plain_kind = type(kernels[0])
        return next((k.returns for k in reversed(kernels) if k.returns is not None), None)

    def watch(self, launch: Callable[[T], None], argument: T) -> None:
        started = time.perf_counter()
        launch(argument)
        self._slow = self._slow + 1 if time.perf_counter() - started > self._limit_s else 0
        self.is_stale = self._slow >= _SLOW_IN_A_ROW

    def _launch(self, kernels: Kernels, stream: int | None = None) -> None:
        for kernel in kernels if stream is None else ():  # only a host's array can be read-only
            kernel.check_writable()
        for position, kernel in enumerate(kernels):
            for array in kernel.zeroed:
                fill_with_zeros(array)
            memo = self.memo.setdefault((position, type(kernel)), {}) if position else self.memo
            kernel.run(memo) if stream is None else kernel.run(memo, stream)


class Memory:
    """`by_key` has a call's key, or that and its alignments, for a winner that needs those."""

    def __init__(self, settings: Settings, remember: Callable[..., Any]) -> None:
        self.by_key: dict[Hashable, Tuned] = {}
        self._settings, self._dispatcher, self._keep = settings, Dispatcher(settings), remember
        self._by_alignment: dict[Hashable, bool] = {}

    def launch(self, keys: tuple[Hashable, Hashable], call: Arguments) -> Any:
        """Choose or check first, if anything calls for it."""
        while True:
            known = self._latest(keys)
            if known and not known.is_stale:
                return self.relaunch(keys, call, known, known.kernels(call))
            if chosen := self._choose(keys, call, known, known):
                return chosen[0].run(chosen[1], call.stream)

    def relaunch(
        self, keys: tuple[Hashable, Hashable], call: Arguments, known: Tuned, kernels: Kernels
    ) -> Any:
        """`kernels` are what the factory has made of the known config."""
        entry: Tuned | None = known
        if not known.admits(kernels):
            entry, kernels = _variant_for(call, known, kernels)
        if not entry or entry.is_stale or entry.needs_check(kernels, call):
            if not (chosen := self._choose(keys, call, known, entry)):
                return self.launch(keys, call)
            entry, kernels = chosen
        return entry.run(kernels, call.stream)

    def _latest(self, keys: tuple[Hashable, Hashable]) -> Tuned | None:
        return self.by_key.get(keys[0]) or self.by_key.get(keys)

    def _choose(
        self,
        keys: tuple[Hashable, Hashable],
        call: Arguments,
        known: Tuned | None,
        old: Tuned | None,
    ) -> tuple[Tuned, Kernels] | None:
        """In place of `old`, or beside `known`. None if another thread has chosen meanwhile."""
        with _locks[0]:
            if self._latest(keys) is not known:
                return None
            now, is_stale = (
                Invocation(self._settings, call.args, call.kwargs),
                bool(old and old.is_stale),
            )
            earlier = old.choice if old else known.choice if known else None
            choice = self._dispatcher.choose(now, call.stream, earlier, is_stale)
            logger.info("%s%s gets %s: %s", now.name, now.shape, choice.config, choice.why)
            entry = Tuned(self._settings, choice, now, is_watched=not is_stale)
            kernels = entry.bind(call)
            if old and not is_stale:
                entry.calls, entry.checks = old.calls, old.checks + 1
            if known:
                others = (other for other in (known, *known.variants) if other is not old)
                entry.variants = list(itertools.islice(others, _MOST_VARIANTS))
            if choice.is_final:
                if choice.needs_alignment:
                    self.by_key.pop(keys[0], None)
                    self._keep(self._by_alignment, keys[0], True)
                self._keep(self.by_key, keys if keys[0] in self._by_alignment else keys[0], entry)
                if known:
                    known.variants = []
            return entry, kernels


def _variant_for(call: Arguments, known: Tuned, kernels: Kernels) -> tuple[Tuned | None, Kernels]:
    made = {id(known.choice.config): kernels}
    for other in known.variants:
        with contextlib.suppress(Exception):  # its config may not suit what has changed
            if id(other.choice.config) not in made:
                made[id(other.choice.config)] = other.kernels(call)
            if other.admits(own := made[id(other.choice.config)]):
                return other, own
    return None, ()
