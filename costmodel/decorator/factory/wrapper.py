"""The `@autotune` decorator, and the fast path that every call takes."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ...backends import as_kernels
from ...core.cache import Transient, keep
from ...core.paths import StrPath
from ...interop.arrays import DATA_OFFSET, word_at
from ...interop.cuda import handle_of
from ...interop.pytorch import StandIn, hide_from_compiler
from ...options import Options
from ..dispatch.call import Invocation, as_call
from ..dispatch.memory import MOST_KEYS, Keys, Memory
from ..dispatch.settings import checked_mode
from ..keys.layout import Key, alignments, describe_launch_into, overlaps, pairs_in
from .methods import Method
from .settings import FactorySettings
from .tuned import Tuned

_NONE_ZEROED, _NDARRAY = (), np.ndarray
_keep = functools.partial(keep, most=MOST_KEYS)
SlowPath = Callable[[Memory, Keys, Invocation], Any]


def autotune(
    space: Any,
    *,
    key: Key = (),
    mode: str | None = None,
    winners: StrPath | None = None,
    dynamic: Mapping[str, Any] | Iterable[str] | None = None,
    **options: Any,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `factory(config, *args)` into a function of `args` that launches the best config.

    `space`, `shape` and `reference` may be functions of the call's arguments. Each dtype, shape and
    layout is tuned once; `key` names the numbers among the arguments that matter too, or is a
    function of the arguments. `dynamic` maps an argument to the axes that vary, or a number to
    None; such sizes share a search within a power of two. `mode` is "tune", "predict" or "frozen",
    and by default `COSTMODEL_MODE`. `winners` is a file from `costmodel deploy`. The other keywords
    are those of `rank_then_measure`. The function has `prepare(calls)`, which tunes ahead, and
    `explain(*args)`. docs/autotune.md has the details.
    """

    def decorate(factory: Callable[..., Any]) -> Any:
        if not callable(factory):
            raise TypeError("autotune needs a space, as in @autotune(space), above a factory")
        shared = {"options": Options.of(**options), "own_mode": checked_mode(mode)}
        settings = FactorySettings.of(factory, space, key, dynamic, own_winners=winners, **shared)
        memory = Memory(settings, Tuned, Transient())
        call = _wrapper(settings, memory, memory.by_key, _launch)
        prepare_one = _wrapper(settings, memory, Transient(), _prepare)

        def prepare(calls: Iterable[Any], *owner: Any) -> None:
            """Tune, check and compile for each tuple or dict of arguments. Nothing is launched."""
            for args, kwargs in map(as_call, calls):
                prepare_one(*owner, *args, **kwargs)

        functools.update_wrapper(call, factory)
        call.__signature__, call.prepare, call.settings = settings.signature, prepare, settings
        call.explain = _wrapper(settings, memory, Transient(), Memory.explain)
        return Method(call) if settings.state_of else call

    return decorate


def _launch(memory: Memory, keys: Keys, call: Invocation) -> Any:
    if StandIn.recorder and StandIn.recorder.takes(call):
        return StandIn.recorder.call(call)
    entry, kernels = memory.resolve(keys, call)
    return entry.run(kernels, call.stream)


def _prepare(memory: Memory, keys: Keys, call: Invocation) -> None:
    call.is_preparing = True
    if StandIn.recorder and StandIn.recorder.takes(call):
        StandIn.recorder.config_for(call)
    else:
        entry, kernels = memory.resolve(keys, call)
        entry.load(kernels)


def _wrapper(settings: FactorySettings, memory: Memory, tuned: Transient, slow: SlowPath) -> Any:
    """Make the function that users call. It computes the call's key and looks in `tuned`.

    On a hit it launches that entry, and on a miss it calls `slow`. `prepare` and `explain` pass an
    empty `tuned`, so they always miss.
    """
    extra_key, state_of = settings.extra_key, settings.state_of
    takes_stream = "stream" in settings.signature.parameters
    is_derived, sizes_of = bool(settings.functions), settings.dynamic and settings.sizes
    layouts, problems, hidden = Transient(), Transient(), Transient()

    def call(*args: Any, **kwargs: Any) -> Any:
        if not hidden:  # hide it from torch.compile again: unpickling makes a new code object
            hidden["done"] = True
            hide_from_compiler(call)
            return call(*args, **kwargs)
        parts: list[Any] = []
        addresses: list[int] = []
        stream = None
        keyed = (state_of(args[0]), *args[1:]) if state_of else args
        # The NumPy case of `describe_launch_into` is inlined, which saves 2.5% of the call.
        for value in keyed:
            if type(value) is not _NDARRAY:
                describe_launch_into(keyed[len(addresses) :], parts, addresses)
                break
            addresses.append(address := word_at(id(value) + DATA_OFFSET).value)
            parts += value.dtype, value.shape, value.strides, address & 15, value.flags.writeable
        if kwargs:
            stream = kwargs.get("stream") if takes_stream else kwargs.pop("stream", None)
            if names := sorted(kwargs.keys() - {"stream"}):
                parts += names
                describe_launch_into([kwargs[name] for name in names], parts, addresses)
        if len(addresses) > 1:
            if (pairs := layouts.get(layout := tuple(parts))) is None:
                named = {name: value for name, value in kwargs.items() if name != "stream"}
                pairs = _keep(layouts, layout, pairs_in([keyed, named]))
            parts.append(overlaps(addresses, pairs))
        if extra_key:
            parts.append(extra_key(args, kwargs))
        if sizes_of:
            parts += sizes_of(args, kwargs)
        elif is_derived and (numbers := settings.numbers_read(args, kwargs)):
            text = problems.get(known := (*parts, *numbers))
            parts.append(text or _keep(problems, known, settings.problem_text(args, kwargs)))
        entry = tuned.get(found := tuple(parts))
        if entry is None or entry.is_stale:
            entry = tuned.get(keys := (found, alignments(addresses)))
            if entry is None or entry.is_stale:
                return slow(memory, keys, settings.call_from(args, kwargs, stream))
        made = entry.factory(*args, **kwargs) if kwargs else entry.factory(*args)
        if (
            type(made) is not entry.plain_kind
            or made.roles[3] is not _NONE_ZEROED
            or not entry.recognises(made)
        ):
            keys, given = (found, alignments(addresses)), settings.call_from(args, kwargs, stream)
            pair = memory.confirm(keys, given, entry, as_kernels(made))
            return pair[0].run(pair[1], stream) if pair else _launch(memory, keys, given)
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

    hide_from_compiler(call)
    return call
