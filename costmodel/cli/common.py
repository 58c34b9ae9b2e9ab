"""Options and displays that several subcommands share."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..core.paths import default_store

if TYPE_CHECKING:
    from ..model.dataset import Dataset
    from ..store import Store

IsolateOption = Annotated[
    bool, typer.Option(help="Run kernels in a worker. A GPU in exclusive-process mode takes none.")
]
StoreOption = Annotated[Path | None, typer.Option(help="The store. By default, your own.")]
KernelOption = Annotated[str | None, typer.Option(help="Only the kernel with this name.")]
LaunchesOption = Annotated[
    list[Path] | None,
    typer.Option(help="A file from `pretune --launches`, which describes imported runs."),
]
TilesOption = Annotated[
    str | None, typer.Option(help="Which parameter divides which dimension, as in tm=m,tn=n.")
]


def open_store(path: Path | None) -> "Store":
    """A path that was typed must exist. Your own store is simply empty until its first run."""
    from ..store import Store

    return Store(path or default_store(), create=path is None and not default_store().exists())


def read_dataset(
    path: Path | None, kernel: str | None = None, launches: Sequence[Path] | None = None
) -> "Dataset":
    """Of the kernels that something can be learned from. It is an error if there are none."""
    from ..model.dataset import Dataset

    with open_store(path) as store, store.reading():
        store.check_kernel(kernel)
        names = [kernel] if kernel else store.kernels()
        times = store.times(kernel)
        if launches:
            from ..pretuning.launches import SavedLaunches
            from ..training.launches import Launches

            recorded = Launches([SavedLaunches.load(file.expanduser()) for file in launches])
            data = recorded.described(Dataset.of(recorded.with_losers(times), store.details))
        else:
            data = Dataset.of(times, store.details)
        data = data.instructive()
    if not data:
        cause = "no problem with runs of two configs, one of which passed" if names else "no runs"
        raise ValueError(f"the store {store.path} has {cause}; `collect` and `import` add some")
    for name in sorted(names - data.kernels.keys()):
        print(f"{name} is left out: it has no two runs to compare", file=sys.stderr)
    return data


def tiles_for(data: "Dataset", text: str | None) -> dict[str, str]:
    entries = (entry.partition("=") for entry in (text or "").replace(",", " ").split())
    data.check_tiles(tiles := {parameter: dimension for parameter, _, dimension in entries})
    return tiles


def parse_shape(text: str) -> dict[str, Any]:
    from ..core.values import normalise

    pairs = [entry.partition("=") for entry in text.replace(",", " ").split()]
    if not all(name and value for name, _, value in pairs):
        raise ValueError(f"a shape is written as in m=512,n=64, not as {text!r}")
    return {name: normalise(value) for name, _, value in pairs}


def progress_bar(console: Console) -> Progress:
    if console.is_terminal:
        os.environ["COSTMODEL_PROGRESS"] = "0"  # a search's own line would run into the bar
    label = TextColumn("{task.description}", markup=False)
    return Progress(label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=console)
