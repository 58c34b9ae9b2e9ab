"""Errors, warnings and the statuses of a trial."""

import contextlib
import errno
import importlib
import inspect
import os
import shutil
import signal
import tempfile
import traceback
import warnings
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

STATUSES = ("ok", "compile_error", "runtime_error", "timeout", "wrong_result", "memory_error")
# An imported run with no time may say whether its config is among the best of those listed.
RANKINGS = ("best", "not_best")
_MESSAGE_LIMIT = 4000
# As CUDA's driver, its runtime and torch word a stray access on a GPU.
_STRAY_ACCESS = ("illegal memory access", "misaligned address")
_NO_ROOM = (
    *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)),
    str(signal.strsignal(signal.SIGXFSZ)),
    "No usable temporary directory",  # as `tempfile` finds one by writing to it
)
_LEAST_ROOM_BYTES = 256 << 10


class CostmodelWarning(UserWarning):
    """Something went wrong that does not stop the tuning."""


class SetupError(RuntimeError):
    """This machine lacks something: a compiler, a GPU or an optional package."""


class DeviceLost(SetupError):
    """A cluster's device has gone, with its node or its actor. No config is to blame."""


class NoRoom(SetupError):
    """The GPU is too full for what trying a config takes. No config is to blame."""

    def __init__(self, cause: str = "there is no room for the copies that trying a config takes"):
        super().__init__(cause)


class ContextLost(SetupError):
    """A config has ended this process's GPU context. `trial` is its own, once that is known."""

    trial: Any = None


class CannotStandIn(SetupError):
    """A program has asked the stand-in for a GPU for something that only a real one has."""


class StoreError(RuntimeError):
    """A store cannot be opened, read or written."""


class TuningError(RuntimeError):
    """No config passed. `trials` says what happened to each one."""

    def __init__(self, message: str, trials: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.trials = list(trials)


class NoAgreement(TuningError):
    """The configs give different answers, and nothing says which is right."""

    def __init__(self, arrays: Sequence[str], trials: Sequence[Any] = ()) -> None:
        remedy = "give reference= or baseline= to say which is right"
        super().__init__(f"{no_agreement_on(arrays)}; {remedy}", trials)
        self.arrays = arrays

    def __reduce__(self) -> tuple[Any, ...]:
        return NoAgreement, (self.arrays, self.trials)


NO_AGREEMENT = "the configs give different answers"


def no_agreement_on(arrays: Sequence[str]) -> str:
    return f"{NO_AGREEMENT} for {' and '.join(arrays)}, and none has a majority"


class TrialFailure(Exception):
    """One config failed. It becomes a trial with this status, and the search goes on."""

    def __init__(self, status: str, message: str) -> None:
        if len(message) > _MESSAGE_LIMIT:
            half = _MESSAGE_LIMIT // 2
            message = f"{message[:half]}\n[...]\n{message[-half:]}"
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


class OutOfBudget(Exception):
    """The call's time ran out. The config at hand is not to blame."""


def explain(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def is_out_of_memory(error: BaseException) -> bool:
    """Whether CuPy or torch has run out. Only CuPy's error is a `MemoryError`."""
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def failure_of(error: BaseException, status: str) -> TrialFailure:
    """What a kernel or its compiler raised, as a trial's failure with this status."""
    if isinstance(error, TrialFailure):
        return error
    place = traceback.extract_tb(error.__traceback__)[-1]
    is_stray = status == "runtime_error" and any(words in str(error) for words in _STRAY_ACCESS)
    message = f"{explain(error)}\n  at {place.filename}, line {place.lineno}"
    return TrialFailure("memory_error" if is_stray else status, message)


def refuse_if_disk_is_full(error: BaseException) -> None:
    """Raise if this message tells of a full disk, which is not to be stored as a failure."""
    said = next((words for words in _NO_ROOM if words in str(error)), None)
    folder = tempfile.tempdir
    if not said and folder and getattr(error, "status", None) == "compile_error":
        with contextlib.suppress(OSError):  # the compiler's own words may have found no room
            said = _NO_ROOM[0] if shutil.disk_usage(folder).free < _LEAST_ROOM_BYTES else None
    if said:
        raise SetupError(
            f"the disk is full, or a limit on it is reached ({said}), so kernels cannot be built "
            f"in {folder or 'the temporary folder'}. Make room or set TMPDIR, and run again: "
            "the finished trials are kept"
        ) from error


@contextlib.contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, TrialFailure) as error:
        refuse_if_disk_is_full(error)
        raise


def warn(message: str) -> None:
    """Warn at the first line outside this package and Triton's launcher."""
    package = os.path.dirname(__file__) + os.sep
    launchers = os.path.join("triton", "runtime", "")
    frame: FrameType | None = inspect.currentframe()
    level = 1
    ours = package, contextlib.__file__
    while frame and ((file := frame.f_code.co_filename).startswith(ours) or launchers in file):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CostmodelWarning, stacklevel=level)


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SetupError(
            f"{module} is not installed; install costmodel's '{extra}' extra "
            f'(in its checkout: pip install ".[{extra}]")'
        ) from error
