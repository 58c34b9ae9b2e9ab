"""Building in the caller's own process, for a single launch."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..cache import Cache
from ..errors import TuningError
from ..targets import Target
from ..values import digest


class InlineBuilder:
    """A `Builder` with no time limit and no child process of its own."""

    sanitize = False

    def __init__(self, device: str = "cpu") -> None:
        self._device = device

    @property
    def target(self) -> Target:
        return Target.detect(self._device)

    @contextlib.contextmanager
    def folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="costmodel-") as folder:
            yield Path(folder)

    def run(self, command: Sequence[str]) -> None:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise TuningError(f"{command[0]} failed: {(done.stderr + done.stdout).strip():.2000}")

    def call(self, function: Callable[..., bytes], *args: Any) -> bytes:
        return function(*args)

    def cached(self, key: Any, make: Callable[[], bytes]) -> bytes:
        cache, name = Cache(), f"build-{digest(key)}"
        binary = cache.get(name)
        if binary is None:
            cache.put(name, binary := make())
            cache.trim()
        return binary
