"""The decorator, and the path that every call takes."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..arrays import DATA_OFFSET, word_at
from ..backends import as_kernels
from ..cache import keep
from ..cuda import handle_of
from ..paths import StrPath
from .keys import Key, Pair, alignments, overlaps, pairs_in, sketch_into
from .settings import Derived, Settings
from .tuned import Arguments, Memory

_NONE_ZEROED, _NDARRAY = (), np.ndarray
_keep = functools.partial(keep, most=1024)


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
        memory, derived, extra_key = Memory(settings, _keep), Derived(settings), settings.extra_key
        takes_stream = "stream" in settings.signature.parameters
        is_derived = bool(derived.functions)
        tuned = memory.by_key
        layouts: dict[Hashable, list[Pair]] = {}
        problems: dict[Hashable, str] = {}

        @functools.wraps(factory)
        def call(*args: Any, **kwargs: Any) -> Any:
            parts: list[Any] = []
            places: list[int] = []
            stream = None
            for value in args:  # as `sketch_into` does, which would take a fortieth of the call
                if type(value) is not _NDARRAY:
                    sketch_into(args[len(places) :], parts, places)
                    break
                places.append(address := word_at(id(value) + DATA_OFFSET).value)
                parts += (
                    value.dtype,
                    value.shape,
                    value.strides,
                    address & 15,
                    value.flags.writeable,
                )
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
                entry = tuned.get(keys := (found, alignments(places)))
                if entry is None or entry.is_stale:
                    return memory.launch(keys, Arguments(args, kwargs, stream))
            made = entry.factory(*args, **kwargs) if kwargs else entry.factory(*args)
            if (
                type(made) is not entry.plain_kind
                or made.roles[3] is not _NONE_ZEROED
                or not entry.recognises(made)
            ):
                keys, given = (found, alignments(places)), Arguments(args, kwargs, stream)
                return memory.relaunch(keys, given, entry, as_kernels(made))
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

        call.__signature__ = settings.signature  # type: ignore[attr-defined]
        return call

    return decorate
