"""Other tuners' result files, and the plain CSV, as runs. No text is evaluated as code."""

import os
import re
from collections.abc import Iterable

from ..paths import StrPath
from . import autoheuristic, helion, kernel_tuner, plain, t4
from .documents import Document, FileError, documents_in
from .imported import Given, ImportedRuns
from .json_text import parse_json
from .sheet import Sheet

_SHEET_FORMATS = (helion, autoheuristic, plain)
_BESIDE_A_LOG = r"\.(log|meta\.jsonl|sources\.csv)$"
_KNOWN = (
    "Known formats are Kernel Tuner caches, T4 results, Helion logs, AutoHeuristic logs, and CSV "
    "with the columns kernel, target, shape.NAME, config.NAME, seconds and status"
)


def _read_file(path: StrPath, given: Given) -> list[ImportedRuns]:
    """One for a file, or for each member of an archive."""
    imports = []
    for document in documents_in(path):
        imports.append(ImportedRuns(document.name, given))
        try:
            _read(document, imports[-1])
            imports[-1].place_runs()
        except RecursionError:
            raise FileError(f"{document.name}: its values are nested too deeply") from None
    return imports


def read_files(paths: Iterable[StrPath], given: Given) -> list[ImportedRuns]:
    """Each must hold results, or be what Helion writes beside a log that is among them."""
    found = {os.fspath(path): _read_file(path, given) for path in paths}
    with_results = {path for path, imports in found.items() if any(h.format for h in imports)}
    for path in found:
        if not {path, re.sub(_BESIDE_A_LOG, ".csv", path)} & with_results:
            raise FileError(f"{path}: no results were found in it. {_KNOWN}")
    return [imported for imports in found.values() for imported in imports]


def _read(document: Document, imported: ImportedRuns) -> None:
    if document.text.startswith("SQLite format 3\0"):
        imported.refuse("it is a packed store; unpack it first")
    sheet = Sheet.find(document, lambda names: any(f.fits(names) for f in _SHEET_FORMATS))
    if sheet:
        next(f for f in _SHEET_FORMATS if f.fits(sheet.keys)).read(sheet, imported)
    elif (data := parse_json(document, imported)) is not None:
        for module in (kernel_tuner, t4):
            if module.fits(data):
                module.read(data, imported)
                break


__all__ = ["FileError", "Given", "ImportedRuns", "read_files"]
