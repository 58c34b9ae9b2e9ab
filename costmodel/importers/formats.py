"""Detects the format of each file, and hands it to that format's importer."""

import os
import re
from collections.abc import Iterable

from ..core.paths import StrPath
from . import autoheuristic, dejavu, helion, kernel_tuner, ktt, plain, t4, tables, triton_cache
from .documents import Document, FileError, documents_in
from .imported import Given, ImportedRuns
from .json_text import parse_json
from .sheet import Sheet
from .tables.names import IN_A_FOLDER

_SHEET_FORMATS = (helion, autoheuristic, plain)
_JSON_FORMATS = (kernel_tuner, triton_cache, dejavu, ktt, t4, tables)
_CACHES = (triton_cache.FORMAT, dejavu.FORMAT, tables.FORMAT)
_IN_A_FOLDER = re.compile(rf"((.*\.autotune|all|cache)\.json|{IN_A_FOLDER})(\.gz)?", re.I)
_MOST_IN_A_FOLDER = 1_000_000  # files of any kind
_BESIDE_A_LOG = r"\.(log|meta\.jsonl|sources\.csv)$"
_KNOWN = (
    "Known formats are Kernel Tuner caches, T4 results, KTT results, Triton's *.autotune.json, "
    "triton-dejavu's files, Helion logs, AutoHeuristic logs, tables of vLLM and SGLang, and CSV "
    "with the columns kernel, target, shape.NAME, config.NAME, seconds and status"
)


def _read_file(path: StrPath, given: Given) -> list[ImportedRuns]:
    """The runs of a file, or of each member of an archive or folder."""
    imports = []
    files = _files_in(path) if os.path.isdir(path) else [path]
    for document in (document for file in files for document in documents_in(file)):
        imports.append(ImportedRuns(document.name, given))
        try:
            _read(document, imports[-1])
            imports[-1].place_runs()
        except tables.NotATable as error:
            if document.name == os.fspath(path):
                raise
            imports[-1].notes.append(str(error).removeprefix(f"{document.name}: "))
        except RecursionError:
            raise FileError(f"{document.name}: its values are nested too deeply") from None
    # A cache holds many kernels, also when it is zipped.
    cached = [one for one in imports if os.path.isdir(path) or one.format in _CACHES]
    for what in "kernel", "target":
        names = sorted({one.own_names[what] for one in cached if what in one.own_names})
        if len(names) > 1:
            merged = f"{names[0]!r} and {names[1]!r}"
            raise FileError(f"{path}: --{what} would merge {merged}; leave it out")
    return imports


def _files_in(folder: StrPath) -> list[str]:
    """The files that Triton and triton-dejavu wrote in a cache folder, and engines' tables."""
    found, count = [], 0
    for place, _, names in os.walk(folder):
        if (count := count + len(names)) > _MOST_IN_A_FOLDER:
            raise FileError(f"{folder}: it has more files than the limit of {_MOST_IN_A_FOLDER:,}")
        found += [os.path.join(place, name) for name in names if _IN_A_FOLDER.fullmatch(name)]
    if not found:
        raise FileError(
            f"{folder}: it holds no *.autotune.json, all.json or cache.json, and no table of "
            "vLLM or SGLang. Triton writes the first with TRITON_CACHE_AUTOTUNING=1; "
            "files of other kinds must be named one by one"
        )
    return sorted(found)


def read_files(paths: Iterable[StrPath], given: Given) -> list[ImportedRuns]:
    """Read the files. Each must hold results, or be a side file of a Helion log among them."""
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
        module = next((f for f in _JSON_FORMATS if f.fits(data)), None)
        if module:
            module.read(data, imported)
