"""What the benchmarks share."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from costmodel.cli.common import read_dataset
from costmodel.importers import Given, read_files
from costmodel.model.dataset import Dataset
from costmodel.store import Store

sys.path.append(str(Path(__file__).parents[1]))  # for training/production


@contextlib.contextmanager
def new_home() -> Iterator[Path]:
    """An empty store and an empty build cache."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, COSTMODEL_HOME=folder),
    ):
        yield Path(folder)


def own_runs() -> Dataset:
    """The runs on a CPU in data/."""
    with new_home() as home:
        with Store(home / "runs.sqlite", create=True) as store:
            files = sorted((Path(__file__).parents[1] / "data").glob("*.csv.gz"))
            for imported in read_files(files, Given()):
                store.add(imported.runs)
        return read_dataset(None)


def report(name: str, value: str, is_met: bool) -> bool:
    print(f"{'met ' if is_met else 'MISS'}  {name}: {value}", flush=True)
    return is_met
