"""Options and displays that several subcommands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..paths import default_store

if TYPE_CHECKING:
    from ..store import Store

StoreOption = Annotated[Path | None, typer.Option(help="The store. By default, your own.")]
KernelOption = Annotated[str | None, typer.Option(help="Only the kernel with this name.")]


def open_store(path: Path | None) -> "Store":
    """A path that was typed must exist. Your own store is simply empty until its first run."""
    from ..store import Store

    return Store(path or default_store(), create=path is None and not default_store().exists())


def progress_bar(console: Console) -> Progress:
    label = TextColumn("{task.description}", markup=False)
    return Progress(label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=console)
