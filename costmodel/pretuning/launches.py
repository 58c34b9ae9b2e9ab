"""The file of recorded launches: every config's grid, argument sizes and IR.

It gives a structure to runs that were measured elsewhere, without the kernel or its library.
"""

import gzip
import json
import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..backends.extraction import launches_of
from ..core.labels import labelled, relabelled
from ..core.paths import write_whole
from ..core.values import normalise_fields, to_json
from ..decorator.dispatch.pretuned import Signature
from ..space import candidates_of
from ..structure import ArrayExtent, LaunchDescriptor, reading
from ..structure.records import launch_from_data, launches_as_data
from ..targets import Target
from ..tuning.task import Task

FORMAT, VERSION = "costmodel launches", 1
MOST_CONFIGS = 5000  # of one launch; a larger space is sampled
_LARGEST_BYTES = 1 << 30  # decompressed
_READING_S, _READS = 120, 1000  # for one launch
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    EOFError,
    zlib.error,
    gzip.BadGzipFile,
)


class SavedLaunches:
    """The content of one file. IR and arguments that configs share are kept once, in tables."""

    def __init__(self, file: Path, data: dict[str, Any]) -> None:
        self.file = file
        self._tables = {name: list(data.get(name, ())) for name in ("code", "words")}
        self._numbers = {
            name: {to_json(item): at for at, item in enumerate(table)}
            for name, table in self._tables.items()
        }
        self._entries = {_key(entry): entry for entry in data.get("launches", ())}

    @classmethod
    def load(cls, file: Path) -> "SavedLaunches":
        try:
            with gzip.open(file) as opened:
                text = opened.read(_LARGEST_BYTES + 1)
            if len(text) > _LARGEST_BYTES:
                raise ValueError(
                    f"it is over the limit of {_LARGEST_BYTES >> 20} MiB, decompressed"
                )
            if (data := json.loads(text))["format"] != FORMAT:
                raise ValueError(f"its format is {data['format']!r:.40}")
            if data["version"] <= VERSION:
                return cls(file, data)
        except _DAMAGE as error:
            raise ValueError(
                f"{file} is damaged, or is not a file of launches ({error})"
            ) from error
        raise ValueError(
            f"{file} has format version {data['version']}, which is newer than this release's "
            f"{VERSION}; upgrade costmodel"
        )

    @classmethod
    def to_update(cls, file: Path) -> "SavedLaunches":
        return cls.load(file) if file.exists() and file.stat().st_size else cls(file, {})

    def add(self, signature: Signature, task: Task, target: Target) -> None:
        legal = candidates_of(task.space, signature.shape, target)
        rows = np.sort(np.random.default_rng(0).permutation(legal.table.rows)[:MOST_CONFIGS])
        configs = list(legal.configs_in(legal.table, rows))
        launches = launches_of(task.factory, configs, math.inf)
        flat = [launch for some in launches for launch in some or ()]
        data = iter(launches_as_data(flat, reading.Budget(_READING_S, _READS)))
        each = [[self._packed(next(data)) for _ in some] if some else [None] for some in launches]
        entry = signature._asdict() | {"labels": getattr(signature.shape, "names", {})}
        entry |= {"target": target.name, "configs": list(map(normalise_fields, configs))}
        entry["launches"] = [None if None in some else some for some in each]
        self._entries[_key(entry)] = entry

    def write(self) -> None:
        data = {"format": FORMAT, "version": VERSION, **self._tables}
        text = json.dumps(data | {"launches": [*self._entries.values()]}, default=int)
        self.file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(self.file, gzip.compress(text.encode(), 6, mtime=0))

    def entries(self) -> list[dict[str, Any]]:
        """Each has a `kernel`, `module`, `target`, `shape`, `labels` and `configs`."""
        return list(self._entries.values())

    def descriptors(
        self, entry: dict[str, Any], rows: Sequence[int]
    ) -> list[list[LaunchDescriptor] | None]:
        """The launches of some of an entry's configs, with None for one that cannot be launched."""
        shared: dict[str, dict[int, Any]] = {"code": {}, "words": {}}

        def unpacked(data: dict[str, Any]) -> LaunchDescriptor:
            code, words = data["code"], data["words"]
            if code not in shared["code"]:
                whole = data | {"code": self._tables["code"][code], "words": ()}
                shared["code"][code] = launch_from_data(whole).code
            if words not in shared["words"]:
                shared["words"][words] = tuple(map(_word, self._tables["words"][words]))
            bare = launch_from_data(data | {"code": [], "words": ()})
            return bare._replace(code=shared["code"][code], words=shared["words"][words])

        try:
            return [(some := entry["launches"][row]) and list(map(unpacked, some)) for row in rows]
        except _DAMAGE as error:
            raise ValueError(f"{self.file} is damaged ({error})") from error

    def _packed(self, data: dict[str, Any]) -> dict[str, Any] | None:
        if data["code"] is None:
            return None
        words = [[*w[:2], w.values.hex()] if type(w) is ArrayExtent else w for w in data["words"]]
        return data | {
            "code": self._number("code", data["code"]),
            "words": self._number("words", words),
        }

    def _number(self, table: str, item: Any) -> int:
        at = self._numbers[table].setdefault(to_json(item), len(self._tables[table]))
        self._tables[table] += [item] * (at == len(self._tables[table]))
        return at


def shape_key(shape: dict[str, Any], labels: dict[str, str]) -> str:
    """The same for one shape, whatever names its entries were given."""
    return to_json(relabelled(labelled(shape, labels), {}))


def _key(entry: dict[str, Any]) -> str:
    shape = shape_key(entry["shape"], entry["labels"])
    return to_json([entry["module"], entry["kernel"], entry["target"], shape, entry["kinds"]])


def _word(word: Any) -> Any:
    return ArrayExtent(word[0], word[1], bytes.fromhex(word[2])) if isinstance(word, list) else word
