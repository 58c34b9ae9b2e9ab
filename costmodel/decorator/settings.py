"""What was given to `@autotune`, checked once."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..measure.contract import Contract
from ..paths import StrPath
from ..space import Space, as_list
from ..tune import rank_then_measure
from ..values import digest, normalise, normalise_fields, positive_number, to_json, whole_number
from .keys import Key

MODES = ("tune", "predict", "frozen")


@dataclass(frozen=True)
class Settings:
    factory: Callable[..., Any]
    signature: inspect.Signature  # of a call, which has no config
    space: Any
    extra_key: Callable[[Any, Any], str] | None
    own_mode: str | None
    own_winners: StrPath | None
    options: Mapping[str, Any]  # for `rank_then_measure`
    contract: Contract

    @classmethod
    def of(
        cls,
        factory: Callable[..., Any],
        space: Any,
        key: Key,
        mode: str | None,
        winners: StrPath | None,
        options: dict[str, Any],
    ) -> "Settings":
        if not callable(factory):
            raise TypeError("autotune needs a space, as in @autotune(space), above a factory")
        inspect.signature(rank_then_measure).bind(factory, space, **options)
        whole_number("k", options.get("k", 1), least=1)
        for name in ("timeout_s", "budget_s", "build_timeout_s"):
            if options.get(name) is not None:
                positive_number(name, options[name])
        parameters = list(inspect.signature(factory).parameters.values())
        if not parameters:
            raise TypeError("under @autotune, a factory takes the config and then the arguments")
        signature = inspect.Signature(
            parameters[parameters[0].kind != parameters[0].VAR_POSITIONAL :]
        )
        given = {n: options[n] for n in Contract.__dataclass_fields__ if n in options}
        space = list(space) if isinstance(space, Iterator) else space
        checked = mode and _checked("mode", mode)
        extra = _extra_key(key, signature)
        return cls(factory, signature, space, extra, checked, winners, options, Contract(**given))

    @property
    def mode(self) -> str:
        return self.own_mode or _checked(
            "COSTMODEL_MODE", os.environ.get("COSTMODEL_MODE") or "tune"
        )

    @property
    def winners(self) -> StrPath | None:
        return self.own_winners or os.environ.get("COSTMODEL_WINNERS") or None

    def resolved(self, given: Any, args: Any, kwargs: Any) -> Any:
        """An option's value for this call, since it may be a function of the arguments."""
        if not callable(given):
            return given
        args, kwargs = _with_defaults(given, self.signature, args, kwargs)
        return given(*args, **kwargs)

    def problem_text(self, args: Any, kwargs: Any) -> str:
        """What the functions among `shape` and `space` make of this call."""
        shape = self.resolved(self.options.get("shape"), args, kwargs)
        space = callable(self.space) and digest_of(self.resolved(self.space, args, kwargs))
        return to_json([normalise(shape), space])


def digest_of(space: Any) -> str:
    if isinstance(space, Space):
        return space._digest()
    return digest(list(map(normalise_fields, as_list(space))))


def _with_defaults(
    function: Callable[..., Any], signature: inspect.Signature, args: Any, kwargs: Any
) -> tuple[Any, Any]:
    """The call's arguments, with the factory's defaults if the function cannot do without them."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.args, bound.kwargs
    except ValueError:  # a builtin, which has no signature
        pass
    return args, kwargs


def _checked(what: str, mode: Any) -> str:
    if str(mode).strip().lower() not in MODES:
        raise ValueError(f"{what} must be one of {', '.join(MODES)}, not {mode!r}")
    return str(mode).strip().lower()


def _extra_key(key: Key, signature: inspect.Signature) -> Callable[[Any, Any], str] | None:
    if callable(key):
        has_defaults = any(p.default is not p.empty for p in signature.parameters.values())

        def computed(args: Any, kwargs: Any) -> str:
            if has_defaults:
                args, kwargs = _with_defaults(key, signature, args, kwargs)
            return to_json(normalise(key(*args, **kwargs)))

        return computed
    names, order = [key] if isinstance(key, str) else list(key), list(signature.parameters)
    if unknown := [name for name in names if name not in order]:
        raise ValueError(f"key names {unknown[0]!r}, but the arguments are: {', '.join(order)}")
    places = [(name, order.index(name), signature.parameters[name]) for name in names]

    def named(args: Any, kwargs: Any) -> str:
        values = {
            name: args[at]
            if at < len(args) and p.kind != p.KEYWORD_ONLY
            else kwargs.get(name, p.default)
            for name, at, p in places
        }
        return to_json(normalise(values))

    return named if names else None
