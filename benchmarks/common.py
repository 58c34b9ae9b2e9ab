"""What the benchmarks share."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock


@contextlib.contextmanager
def new_home() -> Iterator[Path]:
    """An empty store and an empty build cache."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, COSTMODEL_HOME=folder),
    ):
        yield Path(folder)


def report(name: str, value: str, is_met: bool) -> bool:
    print(f"{'met ' if is_met else 'MISS'}  {name}: {value}", flush=True)
    return is_met
