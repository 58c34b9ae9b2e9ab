"""A table's file name, which is the only record of its kernel, its shape and its GPU."""

import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

EXPERTS, BLOCK_SCALED = "fused_moe", "block_scaled_mm"  # the kernels' names in a store
ENGINES = ("vllm", "sglang")
IN_A_FOLDER = r"[EN]=.*device_name=.*\.json"
_SIZES = {EXPERTS: ("E", "N"), BLOCK_SCALED: ("N", "K")}
# A browser or a file manager may have marked it as a copy.
_ENDING = re.compile(r"(_down)?( ?\(\d+\)| (- )?copy( \d+)?)?(\.(json|txt|gz))*$", re.I)
_FIELD = re.compile(r"(\w+)=(\[[^\]]*\]|[^,]*)")


def fields_in(path: str) -> dict[str, str]:
    """The `name=value` pairs of the path's last part, with names in lower case, and `down`."""
    name = urllib.parse.unquote(re.split(r"[/\\:]", path)[-1])
    ending = _ENDING.search(name)
    assert ending
    found = {key.lower(): value.strip() for key, value in _FIELD.findall(name[: ending.start()])}
    return found | ({"down": "True"} if ending[1] else {})


def kernel_of(shape: Mapping[str, Any]) -> str | None:
    if "E" in shape and "N" in shape:
        return EXPERTS
    return BLOCK_SCALED if {"N", "K", "block_n", "block_k"} <= shape.keys() else None


def file_name(engine: str, kernel: str, shape: Mapping[str, Any], device: str) -> str:
    """The name that the engine's loader looks for. `device` is as the driver reports it."""
    sizes = [*_SIZES[kernel], "M", *(name for name in ("block_n", "block_k") if name in shape)]
    if wrong := [name for name in sizes if type(shape.get(name)) is not int]:
        raise ValueError(f"the shape {dict(shape)} of {kernel} needs a whole number {wrong[0]}")
    if not re.fullmatch(r"\w*", dtype := str(shape.get("dtype") or "")):
        raise ValueError(f"the dtype {dtype!r:.80} of {kernel} cannot be part of a file's name")
    parts = [f"{name}={shape[name]}" for name in _SIZES[kernel]]
    parts.append("device_name=" + re.sub(r"[\s/\\\0]+", "_", device))
    # The engines name no dtype for 16-bit weights.
    parts += [f"dtype={dtype}"] * (dtype not in ("", "float16", "bfloat16"))
    if "block_n" in shape and "block_k" in shape:
        gap = " " * (engine == "sglang")
        parts.append(f"block_shape=[{shape['block_n']},{gap}{shape['block_k']}]")
    parts += ["per_channel_quant=True"] * bool(shape.get("per_channel_quant"))
    return f"{','.join(parts)}{'_down' * bool(shape.get('down'))}.json"
