"""The options of a search, which every entry point passes on as one object.

A new one is a field here, and a keyword of `rank_then_measure` with the same default.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from .core.labels import Labelled
from .core.paths import StrPath
from .core.values import is_number, normalise_fields, positive_number, whole_number
from .features import Extractor

Factory = Callable[[Any], Any]
Tolerances = float | Sequence[float | None] | None
ENGINES = ("local", "ray")
ENOUGH_HEADROOM, MOST_AUTO_TRIES = 1.05, 100  # at which `k="auto"` stops
_MOST_INSISTENT_TRIES = 10


class FittedModel(Protocol):
    """A `CostModel`."""

    file_: Any


@dataclass(frozen=True)
class Options:
    """The keywords of `rank_then_measure`. `of` validates them, and `replace` does not."""

    k: int | Literal["auto"] = 10
    reference: Any = None
    baseline: Any = None
    shape: Any = None
    name: str | None = None
    store: Any = None  # or a `StoreAccess`, which the searches for one call share
    model: Any = None
    seed: int = 0
    timeout_s: float = 60.0
    budget_s: float | None = None
    fresh: bool = False
    rtol: Tolerances = None
    atol: Tolerances = None
    exact: bool = False
    compare: Callable[[Any, Any], Any] | None = None
    fast_math: bool = False
    also_check: Sequence[tuple[Factory, Any]] = ()
    sanitize: bool = False
    build_timeout_s: float | None = None
    flush_l2: bool = True
    isolate: bool = True
    tiles: Mapping[str, str] | None = None
    extractors: Sequence[Extractor] = ()
    engine: str = "local"
    address: str | None = None
    report_to: StrPath | None = None
    on_trial: Callable[[Any], object] | None = None

    # The rest are internal, and no keyword sets them.
    first_tries: Sequence[Any] = field(default=(), repr=False)  # configs, as from `pretune`
    # Go past `k` until there is a winner, since Triton's own tuner would try every config.
    insists: bool = field(default=False, repr=False)
    # An application is waiting, so take fewer samples and check only the winner repeatedly.
    is_brief: bool = field(default=False, repr=False)
    accepts_ties: bool = field(default=False, repr=False)  # in a tied vote, the fastest wins

    @classmethod
    def of(cls, **given: Any) -> "Options":
        if unknown := given.keys() - {one.name for one in dataclasses.fields(cls) if one.repr}:
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
        made = cls(**{name: _checked(name, value) for name, value in given.items()})
        limits = [name for name in ("rtol", "atol") if given.get(name) is not None]
        if made.exact and limits:
            raise ValueError(f"exact=True leaves no room for {limits[0]}; give one or the other")
        if made.compare and (made.exact or limits):
            raise ValueError(
                "compare takes the place of rtol, atol and exact; give one or the other"
            )
        if made.address and made.engine != "ray":
            raise ValueError("an address is that of a Ray cluster, so it needs the engine 'ray'")
        if not made.isolate and (made.sanitize or made.engine != "local"):
            other = "a sanitizer" if made.sanitize else "Ray"
            raise ValueError(f"{other} needs a process of its own, which isolate=False rules out")
        return made

    def replace(self, **changes: Any) -> "Options":
        return dataclasses.replace(self, **changes)

    @property
    def tries(self) -> int:
        """How many configs a search may try."""
        most = _MOST_INSISTENT_TRIES if self.insists else MOST_AUTO_TRIES
        return most if self.k == "auto" else self.k

    @property
    def contract(self) -> dict[str, Any]:
        """The options that must match for stored results to be comparable.

        It is a part of stored keys, so newer options appear only if they differ from the default.
        """
        first = {name: getattr(self, name) for name in ("rtol", "atol", "exact", "fast_math")}
        first |= {"compare": True} if self.compare else {}
        return first | {name: False for name in ("flush_l2", "isolate") if not getattr(self, name)}


def check_shape(shape: Mapping[str, Any] | None) -> dict[str, Any]:
    """Validate and normalise a shape. Under `@autotune` this is done for each call."""
    if shape is not None and not isinstance(shape, Mapping):
        raise TypeError(f"shape must be a mapping, such as {{'m': 512}}, not {shape!r}")
    return shape if isinstance(shape, Labelled) else normalise_fields(shape or {})


def _tolerance(name: str, value: Any) -> float:
    if not is_number(value) or not 0 <= value < math.inf:
        raise ValueError(
            f"{name} must be a number, zero or more, or one for each output, not {value!r}"
        )
    return float(value)


def _checked(name: str, value: Any) -> Any:
    default = getattr(Options, name)
    if value is None and default is None:
        return None
    if isinstance(default, bool):
        return bool(value)
    match name:
        case "k" if isinstance(value, str):
            if value != "auto":
                raise TypeError(f"k must be a whole number or 'auto', not {value!r}")
        case "k" | "seed":
            return whole_number(name, value, least=int(name == "k"))
        case "timeout_s" | "budget_s" | "build_timeout_s":
            return positive_number(name, value)
        case "rtol" | "atol" if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1:
            return [None if entry is None else _tolerance(name, entry) for entry in value]
        case "rtol" | "atol":
            return _tolerance(name, value)
        case "compare" if not callable(value):
            raise TypeError(f"compare must be a function of (got, expected), not {value!r:.80}")
        case "name" if not isinstance(value, str) or not value.strip():
            raise ValueError(f"name must be some text, not {value!r}")
        case "tiles" if not isinstance(value, Mapping):
            raise TypeError(f"tiles must be a mapping, such as {{'tm': 'm'}}, not {value!r}")
        case "engine" if value not in ENGINES:
            raise ValueError(f"engine must be one of {', '.join(ENGINES)}, not {value!r}")
        case "also_check":
            for case in (value := tuple(value)):
                is_pair = isinstance(case, tuple | list) and len(case) == 2
                if not is_pair or not callable(case[0]) or case[1] is None:
                    raise TypeError("also_check must be a list of (factory, reference) pairs")
    return value
