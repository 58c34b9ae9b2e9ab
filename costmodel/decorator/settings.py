"""What was given to `@autotune`, checked once."""

import functools
import inspect
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..arrays import is_array
from ..options import Options
from ..paths import StrPath
from ..space import Space, as_list
from ..values import digest, normalise, normalise_fields, to_json
from .code import closed_over, code_digest, reads_parameter
from .keys import Key, numbers_in

MODES = ("tune", "predict", "frozen")


@dataclass(frozen=True)
class Settings:
    """One decorated function's factory, space, key, mode and options."""

    factory: Callable[..., Any]
    factory_code: str  # read at once, since its file may be edited while the application runs
    closure: list[str]
    signature: inspect.Signature  # of a call, which has no config
    space: Any
    extra_key: Callable[[Any, Any], str] | None
    own_mode: str | None
    own_winners: StrPath | None
    options: Options  # some may be functions of a call's arguments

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
        checked_options = Options.of(**options)
        parameters = list(inspect.signature(factory).parameters.values())
        if not parameters:
            raise TypeError("under @autotune, a factory takes the config and then the arguments")
        signature = inspect.Signature(
            parameters[parameters[0].kind != parameters[0].VAR_POSITIONAL :]
        )
        space = list(space) if isinstance(space, Iterator) else space
        checked, extra = mode and _checked("mode", mode), _extra_key(key, signature)
        code = code_digest(factory), closed_over(factory)
        return cls(factory, *code, signature, space, extra, checked, winners, checked_options)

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

    def digest_of(self, space: Any) -> str:
        if not isinstance(space, Space):
            return digest(list(map(normalise_fields, as_list(space))))
        # The constraints of a space that a function makes may be closures over the arguments.
        return space.definition.digest(with_legal=callable(self.space))


class Derived:
    """Numbers count in so far as they change what a `shape` or `space` function gives."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._shape = settings, settings.options.shape
        self.functions = list(filter(callable, (self._shape, settings.space)))
        self._is_read = functools.cache(
            lambda where: any(reads_parameter(function, where) for function in self.functions)
        )

    def numbers(self, args: Any, kwargs: Any) -> list[Any]:
        """Those that the functions may read."""
        pairs = itertools.chain(enumerate(args), kwargs.items())
        read = [v for at, v in pairs if at != "stream" and self._is_read(at) and not is_array(v)]
        return read and numbers_in(read)

    def text(self, args: Any, kwargs: Any) -> str:
        settings = self._settings
        shape, space = (settings.resolved(f, args, kwargs) for f in (self._shape, settings.space))
        return to_json([normalise(shape), callable(settings.space) and settings.digest_of(space)])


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
