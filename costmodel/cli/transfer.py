"""`costmodel import` and `costmodel export`."""

import io
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..core.paths import default_store
from ..core.values import counted
from .common import KernelOption, StoreOption, open_store, parse_shape


def import_files(
    files: Annotated[list[Path], typer.Argument(help="Up to 512 MiB each, decompressed.")],
    kernel: Annotated[str | None, typer.Option(help="Store the runs under this name.")] = None,
    target: Annotated[str | None, typer.Option(help="The device that they ran on.")] = None,
    shape: Annotated[str | None, typer.Option(help="Their shape, as in m=512,n=64.")] = None,
    store: StoreOption = None,
) -> None:
    """Add runs from another tuner's files, from plain CSV or from another store.

    It reads the files and folders of Triton, triton-dejavu, vLLM and SGLang, and the files of
    Kernel Tuner, KTT, T4, Helion and AutoHeuristic. They may be gzipped or zipped. If one cannot be
    read, none is stored.
    """
    from ..importers.storing import add_files, given_for

    path = (store or default_store()).expanduser()
    given = given_for(path, kernel, target, parse_shape(shape or ""))
    for name, count, imported in add_files(files, given, path):
        if imported is None:
            print(f"{name}: a store with {counted(count, 'new run')}")
        elif not imported.format:
            print(f"{name}: skipped, as {[*imported.notes, 'it holds no results'][0]}")
        else:
            notes = "".join(f"; {note}" for note in imported.left_out() + imported.notes)
            print(
                f"{name}: {imported.format} with {counted(len(imported.runs), 'run')}, "
                f"{count:,} of them new{notes}"
            )


def export(
    store: StoreOption = None,
    kernel: KernelOption = None,
    details: Annotated[bool, typer.Option(help="Each trial's samples, flags and layout.")] = True,
    form: Annotated[
        Literal["csv", "vllm", "sglang"],
        typer.Option("--format", case_sensitive=False, help="CSV, or an engine's tables."),
    ] = "csv",
    out: Annotated[Path | None, typer.Option(help="The folder for the tables.")] = None,
    winners: Annotated[
        Path | None,
        typer.Option(help="Make the tables from this file of `pretune`, not the store."),
    ] = None,
) -> None:
    """Print the stored trials as CSV, or write winners as tables for vLLM or SGLang."""
    from ..store.export import export_csv

    if form != "csv":
        return _export_tables(form, out, store, winners, kernel)
    if out or winners:
        raise ValueError("--out and --winners need --format vllm or sglang; CSV is printed")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    with open_store(store) as opened:
        opened.check_kernel(kernel)
        export_csv(opened, sys.stdout, kernel, details)


def _export_tables(
    engine: str, out: Path | None, store: Path | None, winners: Path | None, kernel: str | None
) -> None:
    from ..decorator.dispatch import deployed
    from ..importers.tables.names import BLOCK_SCALED, EXPERTS
    from ..importers.tables.writing import Entry, entries_in, write_tables
    from ..store import Problem
    from ..targets import Target

    if out is None:
        raise ValueError(f"--format {engine} writes several files, so it needs --out FOLDER")
    if winners:
        entries = [
            Entry(Problem(one.kernel, Target(one.target), one.shape), one.configs[0])
            for one in deployed.load(winners).predictions
            if one.kernel in (EXPERTS, BLOCK_SCALED) and kernel in (None, one.kernel)
        ]
    else:
        with open_store(store) as opened:
            entries = list(entries_in(opened, kernel))
    if not (paths := write_tables(entries, engine, out.expanduser())):
        lack = f"{winners} has no prediction" if winners else "the store has no winner"
        names = repr(kernel) if kernel else f"named {EXPERTS!r} or {BLOCK_SCALED!r}"
        raise ValueError(f"{lack} of a kernel {names} that {engine} could load")
    print(*(f"wrote {path}" for path in paths), sep="\n")
    if winners:
        print("These configs are predicted: none has been timed or checked.")
