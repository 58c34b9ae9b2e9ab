"""`costmodel export`."""

import io
import sys

from .common import KernelOption, StoreOption, open_store


def export(store: StoreOption = None, kernel: KernelOption = None) -> None:
    """Print the stored trials as CSV."""
    from ..store.export import export_csv

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    with open_store(store) as opened:
        export_csv(opened, sys.stdout, kernel)
