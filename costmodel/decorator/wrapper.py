"""The decorator, and the path that every call takes."""

import functools
import itertools
import logging
import os
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from .. import cuda
from ..arrays import device_index, fill_with_zeros
from ..backends import Kernel, as_kernels
from ..cache import keep
from ..cuda import handle_of
from ..paths import StrPath
from .dispatcher import Dispatcher
from .invocation import Invocation
from .keys import Key, Pair, alignments, overlaps, pairs_in, sketch_into
from .settings import Derived, Settings

T = TypeVar("T")
_NONE_ZEROED = ()
_keep = functools.partial(keep, most=1024)
_WATCH_EVERY = 32  # calls
_SLOW_IN_A_ROW = 8
logger = logging.getLogger(__name__)
# One search at a time, or they would disturb each other. A reference may call a tuned function.
_locks = [threading.RLock()]
os.register_at_fork(after_in_child=lambda: _locks.insert(0, threading.RLock()))


def autotune(
    space: Any,
    *,
    key: Key = (),
    mode: str | None = None,
    winners: StrPath | None = None,
    **options: Any,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `factory(config, *args)` into a function of `args` that launches the best config.

    `space`, `shape` and `reference` may be functions of the call's arguments. Each dtype, shape and
    layout is tuned once; `key` names the numbers among the arguments that matter too, or is a
    function of the arguments. `mode` is "tune", "predict" or "frozen", and by default
    `COSTMODEL_MODE`. `winners` is a file from `costmodel deploy`. The other keywords are those of
    `rank_then_measure`. docs/autotune.md has the details.
    """

    def decorate(factory: Callable[..., Any]) -> Callable[..., Any]:
        settings = Settings.of(factory, space, key, mode, winners, options)
        dispatcher, derived, extra_key = Dispatcher(settings), Derived(settings), settings.extra_key
        takes_stream = "stream" in settings.signature.parameters
        is_derived = bool(derived.functions)
        tuned: dict[Hashable, _Tuned] = {}
        layouts: dict[Hashable, list[Pair]] = {}
        problems: dict[Hashable, str] = {}
        by_alignment: dict[Hashable, bool] = {}

        @functools.wraps(factory)
        def call(*args: Any, **kwargs: Any) -> Any:
            parts: list[Any] = []
            places: list[int] = []
            stream = None
            sketch_into(args, parts, places)
            if kwargs:
                stream = kwargs.get("stream") if takes_stream else kwargs.pop("stream", None)
                if names := sorted(kwargs.keys() - {"stream"}):
                    parts += names
                    sketch_into([kwargs[name] for name in names], parts, places)
            if len(places) > 1:
                if (pairs := layouts.get(layout := tuple(parts))) is None:
                    named = {name: value for name, value in kwargs.items() if name != "stream"}
                    pairs = _keep(layouts, layout, pairs_in([args, named]))
                parts.append(overlaps(places, pairs))
            if extra_key:
                parts.append(extra_key(args, kwargs))
            if is_derived and (numbers := derived.numbers(args, kwargs)):
                text = problems.get(known := (*parts, *numbers))
                parts.append(text or _keep(problems, known, derived.text(args, kwargs)))
            entry = tuned.get(found := tuple(parts))
            if entry is None or entry.is_stale:
                entry = tuned.get(aligned := (found, alignments(places)))
                if entry is None or entry.is_stale:
                    entry = choose(found, aligned, args, kwargs, stream)
            made = entry.factory(*args, **kwargs) if kwargs else entry.factory(*args)
            if type(made) is not entry.plain_kind or made.roles[3] is not _NONE_ZEROED:
                return entry.run(as_kernels(made), stream)
            if entry.context:
                if entry.current_context() != entry.context:
                    return entry.run((made,), stream)
                handle = entry.current_stream(entry.gpu) if stream is None else handle_of(stream)
                made.run(entry.memo, handle)
            elif next(entry.unwatched):
                made.run(entry.memo)
            else:
                entry.watch(made.run, entry.memo)
            return made.returns

        def choose(
            found: Hashable, aligned: Hashable, args: Any, kwargs: Any, stream: Any
        ) -> _Tuned:
            with _locks[0]:
                entry = tuned.get(found) or tuned.get(aligned)
                if entry is None or entry.is_stale:
                    now = Invocation(settings, args, kwargs)
                    choice = dispatcher.choose(now, stream, is_stale=entry is not None)
                    logger.info("%s%s gets %s: %s", now.name, now.shape, choice.config, choice.why)
                    watched_s = choice.seconds if entry is None else None
                    entry = _Tuned(functools.partial(factory, choice.config), now, watched_s)
                    if choice.needs_alignment:
                        tuned.pop(found, None)
                        _keep(by_alignment, found, True)
                    if choice.is_final:
                        _keep(tuned, aligned if found in by_alignment else found, entry)
                return entry

        call.__signature__ = settings.signature  # type: ignore[attr-defined]
        return call

    return decorate


class _Tuned:
    """A chosen config. On a CPU, it notices when the time that it won with no longer holds."""

    def __init__(self, factory: Callable[..., Any], now: Invocation, seconds: float | None) -> None:
        self.factory, self._uses_torch, self.context = factory, now.uses_torch, 0
        if now.device != "cpu":
            self.gpu = device_index(now.device)
            self.context = cuda.context_of(self.gpu)
            self.current_context = cuda.cupy().cuda.driver.ctxGetCurrent
            self.current_stream = cuda.stream_reader(now.uses_torch)
        self._slow, self.is_stale = 0, False
        self.unwatched = itertools.cycle([True] * (_WATCH_EVERY - 1) + [False])
        self.plain_kind: Any = None  # of a lone kernel that needs nothing but its launch
        self.memo: dict[Any, Any] = {}
        # Far beyond it, since an application's caches are colder than a benchmark's.
        self._limit_s = 3 * seconds + 2e-4 if seconds else float("inf")

    def run(self, kernels: Sequence[Kernel], stream: Any) -> Any:
        if self.context:
            launch = functools.partial(self._launch, kernels)
            cuda.launch_on(self.gpu, stream, self._uses_torch, launch)
        else:
            self.watch(self._launch, kernels)
        self.plain_kind = type(kernels[0])
        return next((k.returns for k in reversed(kernels) if k.returns is not None), None)

    def watch(self, launch: Callable[[T], None], argument: T) -> None:
        started = time.perf_counter()
        launch(argument)
        self._slow = self._slow + 1 if time.perf_counter() - started > self._limit_s else 0
        self.is_stale = self._slow >= _SLOW_IN_A_ROW

    def _launch(self, kernels: Sequence[Kernel], stream: int | None = None) -> None:
        for position, kernel in enumerate(kernels):
            if stream is None:  # only an array on the host can be read-only
                kernel.check_writable()
            for array in kernel.zeroed:
                fill_with_zeros(array)
            memo = self.memo.setdefault((position, type(kernel)), {}) if position else self.memo
            kernel.run(memo) if stream is None else kernel.run(memo, stream)
