"""Winners as the files that an engine's own loader reads."""

import collections
import importlib.metadata
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...core.paths import write_whole
from ...store import Problem, Store
from ...targets import boards
from .names import BLOCK_SCALED, EXPERTS, file_name

# Each engine's kernel would refuse these, which the other's tables have.
_FOREIGN = {
    ("sglang", EXPERTS): ("SPLIT_K", "grf_mode"),
    ("vllm", BLOCK_SCALED): ("SPLIT_K", "SWAP_AB"),
}


class Entry(NamedTuple):
    """The config for one count of tokens, which is `M` in the problem's shape."""

    problem: Problem
    config: dict[str, Any]
    position: int | None = None  # in the table that it was imported from


def entries_in(store: Store, kernel: str | None) -> Iterator[Entry]:
    """The imported entries, oldest first, and then the winners of searches."""
    for name in (name for name in (EXPERTS, BLOCK_SCALED) if kernel in (None, name)):
        for run in store.runs(store.problems(name)):
            if run.status == "best":
                config = json.loads(run.details.get("entry", "null")) or run.config
                yield Entry(run.problem, config, run.details.get("position"))
        for _, winner in reversed(list(store.winners(name))):
            yield Entry(winner.problem, winner.config)


def write_tables(entries: Iterable[Entry], engine: str, folder: Path) -> list[Path]:
    """Write a file for each kernel, shape and GPU, and return their paths.

    A file starts from the latest table imported under its name, preferring the engine's own.
    Entries from no table replace its entries, the later ones winning.
    """
    files: dict[Path, dict[Any, list[Entry]]] = collections.defaultdict(dict)
    for entry in entries:
        context = entry.problem.context
        if engine == "sglang" or not entry.problem.shape.get("per_channel_quant"):
            table = (context["table"], context.get("engine")) if "table" in context else None
            files[_path(entry.problem, engine)].setdefault(table, []).append(entry)
    texts = {folder / path: _text(sources, engine) for path, sources in files.items()}
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, text.encode())
    return sorted(texts)


def _path(problem: Problem, engine: str) -> Path:
    device = problem.context.get("device_name") or boards.driver_name(problem.target)
    if (engine, problem.kernel) == ("vllm", EXPERTS) and "H200" in device.split():
        device = "NVIDIA H200"  # its loader takes every board of that family for this one
    name = Path(file_name(engine, problem.kernel, problem.shape, device))
    if (engine, problem.kernel) != ("sglang", EXPERTS):
        return name
    numbers = re.findall(r"\d+", _triton_of(problem) or _installed_triton())[:3]
    return "configs" / Path("_".join(["triton", *(numbers or "0")])) / name


def _text(sources: dict[Any, list[Entry]], engine: str) -> str:
    own = sorted(sources.pop(None, ()), key=lambda entry: entry.problem.shape["M"])
    latest = max(reversed(sources), key=lambda table: table[1] in (None, engine), default=None)
    imported = sorted(sources.get(latest, ()), key=lambda entry: entry.position or 0)
    first, table = (imported or own)[0].problem, dict[str, Any]()
    is_native = first.context.get("engine") == engine
    if (engine, first.kernel) == ("vllm", EXPERTS) and is_native and "triton" in first.context:
        table["triton_version"] = first.context["triton"]
    foreign = _FOREIGN.get((engine, first.kernel), ())
    for problem, config, _ in (*imported, *own):
        kept = {n: value for n, value in config.items() if n not in foreign and value is not None}
        table[str(problem.shape["M"])] = kept
    return json.dumps(table, indent=4) + "\n"


def _triton_of(problem: Problem) -> str | None:
    return problem.context.get("triton") or problem.context.get("toolchain", {}).get("triton")


def _installed_triton() -> str:
    """SGLang falls back on the folder of any other version, so a wrong one does no harm."""
    try:
        return importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        return "0.0.0"
