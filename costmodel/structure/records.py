"""A structure as a stored run holds it, beside the launches and IR that it was worked out from.

With those, a release that has a new entry, or mends an old one, works it out for old runs too.
"""

import base64
import collections
import json
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.values import digest
from ..targets import Target
from . import reading
from .description import describe
from .descriptor import ArrayExtent, Code, Hint, LaunchDescriptor
from .entries import ENTRIES, Structure

_REVISION = 4  # raise it when an entry comes to be worked out in another way
_READER = digest([_REVISION, list(ENTRIES)])[:8]
_FROM_BINARY = ("threads", "shared_bytes", "registers", "stack_bytes", "tensor_columns")
_LARGEST_BYTES = 16 << 20  # of one run's launches, decompressed
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, zlib.error)


def details_of(
    launches: Sequence[LaunchDescriptor], target: Target, most_s: float
) -> dict[str, Any]:
    """What a run's details keep of its launches. Reading their code may take `most_s`."""
    budget = reading.Budget(most_s)
    data = [launch_as_data(launch, budget) for launch in launches]
    packed = base64.b64encode(zlib.compress(json.dumps(data, default=int).encode(), 9)).decode()
    pairs = zip(_unpacked(packed), launches, strict=True)
    whole = [stored._replace(words=given.words) for stored, given in pairs]
    kept = {"reader": _READER, "data": packed}
    if any(getattr(word, "values", None) for launch in launches for word in launch.words):
        kept["had_values"] = "yes"
    return {"structure": record_of(describe([whole], target, math.inf), 0), "launches": kept}


def launches_as_data(
    launches: Sequence[LaunchDescriptor], budget: reading.Budget
) -> list[dict[str, Any]]:
    """As JSON data, with their IR. The code is None for a launch that the compiler refuses."""
    found: list[dict[str, Any]]
    found = [launch._asdict() | {"code": [], "constants": []} for launch in launches]
    places: dict[Code, dict[Any, list[int]]] = collections.defaultdict(dict)
    for at, launch in enumerate(launches):
        if launch.code:
            places[launch.code].setdefault(launch.constants, []).append(at)
    for code, by_constants in places.items():
        distinct = list(by_constants)
        for group in reading.read(code, distinct, budget):
            numbers = np.array(group.numbers, np.int64).reshape(-1, len(group.rows) or 1).T.tolist()
            for row, own in zip(group.rows.tolist(), numbers, strict=False):
                for at in by_constants[distinct[row]]:
                    found[at] |= {"code": [] if group.form == "" else group.form, "constants": own}
    return found


def launch_as_data(launch: LaunchDescriptor, budget: reading.Budget) -> dict[str, Any]:
    """As a run stores it. The values in its arrays are the user's, and are left out."""
    [data] = launches_as_data([launch], budget)
    words = [word[:2] if type(word) is ArrayExtent else word for word in launch.words]
    return data | {"code": data["code"] or [], "words": words}


def launch_from_data(data: Mapping[str, Any]) -> LaunchDescriptor:
    words = [ArrayExtent(*word) if isinstance(word, list) else word for word in data["words"]]
    own = {"code": Code(digest(data["code"]), None, data["code"]) if data["code"] else None}
    hints = tuple(Hint(*hint) for hint in data.get("hints", ()))
    rest = {"words": tuple(words), "constants": tuple(data["constants"]), "hints": hints}
    return LaunchDescriptor(**{**data, **own, **rest})


def stored_structure(details: Iterable[Mapping[str, Any]], targets: Iterable[Target]) -> Structure:
    """Of runs with these details, as this release reads them. Damaged ones have only NaN."""
    stale: dict[Target, dict[int, list[LaunchDescriptor]]] = collections.defaultdict(dict)
    read_values: set[int] = set()  # rows whose entries rest on arrays that were not stored

    def record(row: int, own: Mapping[str, Any], target: Target) -> Mapping[str, Any]:
        found = own.get("structure")
        if not isinstance(found, dict) or not {*map(type, found.values())} <= {int, float}:
            return {}
        try:
            if "launches" in own and own["launches"]["reader"] != _READER:
                stale[target][row] = _unpacked(own["launches"]["data"])
                read_values.update([row] * ("had_values" in own["launches"]))
        except _DAMAGE:
            pass  # the stored entries still serve
        return found

    structure = structure_of(
        record(row, *one) for row, one in enumerate(zip(details, targets, strict=True))
    )
    for target, launches in stale.items():
        for name, fresh in describe(list(launches.values()), target, math.inf).items():
            old = structure[name][list(launches)]
            is_better = np.isin(list(launches), list(read_values)) | (name in _FROM_BINARY)
            is_kept = np.isnan(fresh) | is_better & ~np.isnan(old)
            structure[name][list(launches)] = np.where(is_kept, old, fresh)
    return structure


def record_of(structure: Structure, row: int) -> dict[str, float]:
    """One row as it is stored: without what is missing, and to four digits."""
    values = {name: float(column[row]) for name, column in structure.items()}
    rounded = {n: float(f"{value:.4g}") for n, value in values.items() if math.isfinite(value)}
    return {n: int(values[n]) if values[n].is_integer() else value for n, value in rounded.items()}


def with_resources(record: Mapping[str, Any], needs: Iterable[Mapping[str, int]]) -> dict[str, Any]:
    """A config's stored structure, with the most of each resource that its binaries need."""
    pairs = sorted((name, value) for one in needs for name, value in one.items())
    return {**record, **{name: value for name, value in pairs if name in _FROM_BINARY}}


def structure_of(records: Iterable[Mapping[str, Any]]) -> Structure:
    rows = ([record.get(name, math.nan) for name in ENTRIES] for record in records)
    return dict(zip(ENTRIES, np.fromiter(rows, (float, len(ENTRIES))).T, strict=True))


def _unpacked(packed: str) -> list[LaunchDescriptor]:
    text = zlib.decompressobj().decompress(base64.b64decode(packed), _LARGEST_BYTES)
    return list(map(launch_from_data, json.loads(text)))
