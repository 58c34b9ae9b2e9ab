"""The settings that `@autotune` and `@triton_autotune` have in common."""

import functools
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any

from ...backends.fingerprint import Reach, fingerprint
from ...core.paths import StrPath
from ...core.values import digest
from ...interop.pytorch import StandIn
from ...options import Options
from ..keys.buckets import Axes

MODES = ("tune", "predict", "frozen")


@dataclass(frozen=True, kw_only=True)
class Settings(ABC):
    """The settings of one decorated function or kernel."""

    title: str  # its name
    own_mode: str | None
    own_winners: StrPath | None
    options: Options  # some may be functions of a call's arguments
    dynamic: Axes
    closure: list[str]  # the values that tell it from other closures of the same code

    @abstractmethod
    def call_from(self, args: Any, kwargs: Any) -> Any:
        """Make an `Invocation` from arguments such as `Invocation.portable` returns."""

    @property
    def mode(self) -> str:
        return mode_now(self.own_mode)

    @property
    def winners(self) -> StrPath | None:
        return winners_now(self.own_winners)

    @functools.cached_property
    def checks(self) -> list[str]:
        """Fingerprints of the checks that a stored choice must have passed.

        That of `compare` includes the constants that it reads, since those are its tolerances.
        """
        options = self.options
        given = [check for check in (options.reference, *options.also_check) if check is not None]
        found = [fingerprint(check, Reach.CODE) for check in given]
        found += [digest(fingerprint(options.compare, Reach.CONSTANTS))] * bool(options.compare)
        return found + ["sanitize"] * options.sanitize

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def mode_now(own: str | None) -> str:
    return own or checked_mode(os.environ.get("COSTMODEL_MODE"), "COSTMODEL_MODE") or "tune"


def winners_now(own: StrPath | None) -> StrPath | None:
    """Under `pretune` there is none, since the file may be the one that is being made."""
    return None if StandIn.recorder else own or os.environ.get("COSTMODEL_WINNERS") or None


def checked_mode(mode: Any, what: str = "mode") -> str | None:
    if not mode:
        return None
    if str(mode).strip().lower() not in MODES:
        raise ValueError(f"{what} must be one of {', '.join(MODES)}, not {mode!r}")
    return str(mode).strip().lower()
