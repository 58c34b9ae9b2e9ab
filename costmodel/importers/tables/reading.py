"""A table as runs with the status `best`, one for each count of tokens."""

import json
import re
from typing import Any

from ...core.values import digest, normalise, normalise_fields
from ..documents import FileError
from ..imported import ImportedRuns, keyword
from .names import fields_in, kernel_of

FORMAT = "table of vLLM or SGLang"
_TILES = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")
_PARAMETERS = (*_TILES, "SPLIT_K", "SWAP_AB", "USE_TMA", "num_warps", "num_stages")
_SPELLINGS = {keyword(name): name for name in _PARAMETERS}
_VERSION_FOLDER = re.compile(r"\btriton_(\d+)_(\d+)_(\d+)[/\\][^/\\]*$")
_NAMES = (
    "Only tables of fused experts and of block-scaled matmuls are read, and only their names say "
    "what they are for, as E=8,N=7168,device_name=NVIDIA_H200.json does. For a file that has lost "
    "its name, give --shape E=8,N=7168 and --target"
)


class NotATable(FileError):
    """A file is sound, but of a kind that is not read. In a folder, it is skipped."""


def fits(data: dict[str, Any]) -> bool:
    keys = data.keys() - {"triton_version"}
    return any(map(str.isdecimal, keys)) and sum(not key.isdecimal() for key in keys) <= 1


def read(data: dict[str, Any], imported: ImportedRuns) -> None:
    fields, version = fields_in(imported.name), data.pop("triton_version", None)
    shape = _shape(fields, imported)
    if not (kernel := kernel_of(shape | imported.given.shape)):
        if "K" in shape:
            raise NotATable(f"{imported.name}: it is for a matmul that is not scaled by blocks")
        raise NotATable(f"{imported.name}: its name gives no shape that is known. {_NAMES}")
    if "backend" in fields:
        raise NotATable(f"{imported.name}: it is for {fields['backend']}, and not a Triton kernel")
    if not (device := fields.get("device_name", "")) and not imported.given.target:
        raise NotATable(f"{imported.name}: its name gives no device; give --target NAME")
    entries = {}
    for tokens, entry in data.items():
        imported.place = f"the entry {tokens!r:.40}"
        if not tokens.isdecimal() or len(tokens) > 12:
            imported.refuse("it is not named by a count of tokens")
        entries[int(tokens)] = _config(entry, imported)
    imported.place = ""
    if not any("BLOCK_SIZE_M" in config for config in entries.values()):  # some may only set a flag
        imported.refuse("none of its entries has a BLOCK_SIZE_M")
    # Tables of one name differ between engines and releases, so each is a problem of its own.
    context = {"table": digest({str(n): normalise_fields(c) for n, c in entries.items()})[:16]}
    context |= _origin(imported.name, fields, version)
    context |= {} if imported.given.target else {"device_name": device}
    imported.format = FORMAT
    for position, (count, config) in enumerate(entries.items()):
        about = kernel, device.replace("_", " "), shape | {"M": count}, None, context
        as_it_was = {"position": position, "entry": json.dumps(config)}
        imported.add(imported.problem(*about), normalise_fields(config), "best", details=as_it_was)


def _shape(fields: dict[str, str], imported: ImportedRuns) -> dict[str, Any]:
    sizes = {name: fields[name.lower()] for name in "ENK" if name.lower() in fields}
    if "block_shape" in fields:
        block = [*fields["block_shape"].strip("[]").split(",", 1), ""]
        sizes |= {"block_n": block[0], "block_k": block[1]}
    shape = {name: normalise(text) for name, text in sizes.items()}
    if wrong := [name for name, size in shape.items() if type(size) is not int]:
        imported.refuse(f"{wrong[0]} in its name is {sizes[wrong[0]]!r:.40}, not a whole number")
    shape |= {"dtype": fields["dtype"].lower()} if fields.get("dtype") else {}
    flags = (name for name in ("per_channel_quant", "down") if normalise(fields.get(name)) is True)
    return shape | dict.fromkeys(flags, True)


def _config(entry: Any, imported: ImportedRuns) -> dict[str, Any]:
    if not isinstance(entry, dict):
        imported.refuse(f"it is {json.dumps(entry):.40}, and not a config")
    config = {_SPELLINGS.get(keyword(name), str(name)): value for name, value in entry.items()}
    if entry and all(isinstance(value, dict) for value in entry.values()):
        parts = " and ".join(entry)
        raise NotATable(f"{imported.name}: it has separate configs for {parts:.80}, not one")
    for name in config.keys() & {*_TILES, "num_warps", "num_stages"}:
        if type(number := normalise(config[name])) is not int:
            imported.refuse(f"its {name} is {json.dumps(config[name]):.40}, not a whole number")
        config[name] = number
    return config


def _origin(path: str, fields: dict[str, str], version: Any) -> dict[str, str]:
    """The engine and Triton's version, as far as the file shows them."""
    if folder := _VERSION_FOLDER.search(path):
        return {"engine": "sglang", "triton": ".".join(folder.groups())}
    if version is not None:
        return {"engine": "vllm", "triton": str(version)}
    if "block_shape" in fields:
        return {"engine": "sglang" if " " in fields["block_shape"] else "vllm"}
    return {}
