"""triton-dejavu's `cache.json`, which has winners only, and `all.json`, which has every config."""

import ast
import contextlib
import os
import re
from typing import Any

from ..core.values import LITERAL_ERRORS
from ..targets import Target
from .imported import ImportedRuns
from .json_text import folded
from .triton_cache import add_timing, problem_for

FORMAT = "triton-dejavu timings"
_KERNEL = re.compile(r"(\w+)\W*$")
_DEVICE = re.compile(r"(?:^|[/\\:])gpu_([^/\\]+)(?=[/\\]([^/\\]*))")
_FIELD = re.compile(r"(?:^|,)\s*([A-Za-z_]\w*)\s*:")
_LONGEST_KEY = 10_000


def fits(data: dict[str, Any]) -> bool:
    return "signature" in data and "timings" in data


def read(data: dict[str, Any], imported: ImportedRuns) -> None:
    imported.format = FORMAT
    timings, winners, names = data["timings"], data.get("cache") or {}, data.get("keys") or []
    if not (isinstance(timings, dict) and isinstance(winners, dict) and isinstance(names, list)):
        imported.refuse("'timings' and 'cache' must be objects, and 'keys' a list")
    kernel = found[1] if (found := _KERNEL.search(str(data["signature"]))) else ""
    target = _device(imported.name, kernel)
    for text, results in timings.items():
        imported.place = f"key {text:.200}"
        problem = problem_for(imported, kernel, target, _key(text, imported), list(map(str, names)))
        if not isinstance(results, list) or not all(isinstance(one, dict) for one in results):
            timing = results.get("values") if isinstance(results, dict) else results
            results = [{"config": winners.get(text), "time": timing}]
            imported.notes[:] = ["it keeps only winners, which say nothing of the other configs"]
        for result in map(folded, results):
            times = [result[name] for name in ("runtime", "time") if name in result]
            if not times or not _FIELD.match(str(result.get("config"))):
                imported.refuse("a result needs a 'config' such as 'BLOCK: 64', and a 'runtime'")
            parts = _FIELD.split(str(result["config"]))
            fields = dict(zip(parts[1::2], map(str.strip, parts[2::2]), strict=True))
            add_timing(imported, problem, fields, times[0], "runtime_error")


def _device(path: str, kernel: str) -> str:
    """The GPU named by a `gpu_NAME` folder in the path, or "".

    To rule out folders like `gpu_runs`, it must hold the kernel's folder or name a known GPU.
    """
    for name, below in reversed(_DEVICE.findall(os.path.abspath(path))):
        if below == kernel or Target(name.replace("_", " ")).kind == "gpu":
            return name.replace("_", " ")
    return ""


def _key(text: str, imported: ImportedRuns) -> list[Any]:
    with contextlib.suppress(*LITERAL_ERRORS):
        if isinstance(key := ast.literal_eval(text[:_LONGEST_KEY]), tuple | list):
            return list(key)
    imported.refuse("it is not the text of a tuple")
