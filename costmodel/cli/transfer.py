"""`costmodel import` and `costmodel export`."""

import contextlib
import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..paths import default_store
from .common import KernelOption, StoreOption, open_store, parse_shape


def import_files(
    files: Annotated[list[Path], typer.Argument(help="Up to 512 MiB each, decompressed.")],
    kernel: Annotated[str | None, typer.Option(help="Store the runs under this name.")] = None,
    target: Annotated[str | None, typer.Option(help="The device that they ran on.")] = None,
    shape: Annotated[str | None, typer.Option(help="Their shape, as in m=512,n=64.")] = None,
    store: StoreOption = None,
) -> None:
    """Add runs from Kernel Tuner, T4, Helion or AutoHeuristic files, plain CSV or another store.

    Text files may be gzipped or zipped. If one cannot be read, nothing is stored.
    """
    from ..importers import Given, read_files
    from ..store import Store

    path, spellings = (store or default_store()).expanduser(), set()
    if path.exists():
        with Store(path) as opened:
            spellings = opened.names(kernel)
    names = (name and name.strip() for name in (kernel, target))
    given = Given(next(names), next(names), parse_shape(shape or ""), sorted(spellings))
    stores = [file for file in files if _is_database(file)]
    if stores and (kernel or target or shape):
        raise ValueError(
            "a store names its own kernels, targets and shapes; leave those options out"
        )
    imports = read_files([file for file in files if file not in stores], given)
    with contextlib.ExitStack() as stack:
        others = [stack.enter_context(Store(file)) for file in stores]
        with Store(path, create=True) as opened, opened.writing():
            added = [opened.add(imported.runs) for imported in imports]
            merged = [opened.add(other.runs()) for other in others]
    for file, count in zip(stores, merged, strict=True):
        print(f"{file}: a store with {count:,} new runs")
    for imported, count in zip(imports, added, strict=True):
        if not imported.format:
            print(f"{imported.name}: skipped, as it holds no results")
            continue
        skipped = "".join(f"; skipped {n:,} {what}" for what, n in imported.skipped.items())
        notes = "".join(f"; {note}" for note in imported.notes)
        print(
            f"{imported.name}: {imported.format} with {len(imported.runs):,} runs, "
            f"{count:,} of them new{skipped}{notes}"
        )


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def export(
    store: StoreOption = None,
    kernel: KernelOption = None,
    details: Annotated[bool, typer.Option(help="Each trial's samples, flags and layout.")] = True,
) -> None:
    """Print the stored trials as CSV."""
    from ..store.export import export_csv

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    with open_store(store) as opened:
        opened.check_kernel(kernel)
        export_csv(opened, sys.stdout, kernel, details)
