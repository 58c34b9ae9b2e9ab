"""A model as a zip of JSON and XGBoost's own format. Loading one runs no code."""

import dataclasses
import functools
import io
import json
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ..core.cache import Cache
from ..core.columns import Column, Table
from ..core.paths import shipped_folder, write_whole, zipped
from ..features import Recipe
from ..features.formula import Costs
from ..store import Problem
from ..targets import Target, properties_of
from .compilers import SHIPPED
from .dataset import Dataset
from .forest import SavedBooster
from .gpu import GpuModel, WinnersTrees
from .model import Model
from .novelty import as_traits
from .per_kernel import KernelModel
from .trees import Trees

FORMAT = "costmodel model"
# A file has the lowest version that can hold it. From 2 on, the GPU trees need the model of the
# compilers. From 3 on they may use further features, and the file says what they have seen.
# From 4 on it may have a second set of them, which learned from winners.
VERSION = 4
_INDEX = "model.json"
_LARGEST_BYTES = 2 << 30  # decompressed
# A damaged offset makes `zipfile` seek where it cannot, which is an OSError.
_UNZIPPING = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError)
_DAMAGE = (*_UNZIPPING, ValueError, LookupError, TypeError, AttributeError, ArithmeticError)


class ModelError(ValueError):
    """A file is not a model that this release can use."""


def shipped_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder().glob("*.zip"))}


def shipped(name: str) -> Model | None:
    """That of a bundled workload, or "gpu"."""
    return cached(path) if (path := shipped_paths().get(name)) else None


DEFAULT = Model(shipped=shipped)


def cached(path: Path) -> Model:
    """Loads a file again only once it has changed."""
    status = path.stat() if path.exists() else None
    return _loaded(path, status and (status.st_ino, status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=8)
def _loaded(path: Path, _version: object) -> Model:
    return load(path)


def save(model: Model, path: Path) -> None:
    check_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, to_bytes(model))


def check_replaceable(path: Path) -> None:
    """Only a model of this release or an earlier one is ever overwritten."""
    if path.is_dir():
        raise ModelError(f"{path} is a folder, and a model is one file")
    if path.exists() and path.stat().st_size:
        try:
            with zipfile.ZipFile(path) as archive:
                _index(archive, str(path))
        except ModelError:
            raise
        except _DAMAGE:
            raise ModelError(f"{path} exists and is not a model, so it is left alone") from None


def load(path: Path) -> Model:
    if not path.is_file():
        raise ModelError(f"there is no model file at {path}")
    return _read(path, str(path))


def from_cache(name: str) -> Model | None:
    try:
        return _read(io.BytesIO(Cache().get(name) or b""), name)
    except ModelError:  # absent or damaged, so it is fitted again
        return None


def to_bytes(model: Model, compression: int = zipfile.ZIP_DEFLATED) -> bytes:
    members: dict[str, bytes] = {}

    def describe(trees: Trees, stem: str) -> dict[str, Any]:
        members[f"{stem}.ubj"] = bytes(trees.booster.save_raw("ubj"))
        return {"trees": f"{stem}.ubj", "schema": trees.schema, "scale": trees.scale}

    kernels = {}
    for number, (name, own) in enumerate(sorted(model.kernels.items())):
        members[f"kernel{number}.json"] = json.dumps(as_data(own.history)).encode()
        recipe = dataclasses.asdict(own.recipe)
        kernels[name] = {**describe(own.trees, f"kernel{number}"), **recipe}
        kernels[name] |= {"runs": f"kernel{number}.json", "weight": own.weight}
    generic = model.tile_trees and describe(model.tile_trees, "generic")
    index = {"format": FORMAT, "version": _version_of(model.gpu), "card": model.card}
    index |= {"kernels": kernels, "generic": generic, "extends_shipped": bool(model.shipped)}
    if gpu := model.gpu:
        parts = {"speed": gpu.trees, "failure": gpu.failures, "added": gpu.added}
        described: dict[str, Any] = {n: describe(own, n) for n, own in parts.items() if own}
        if gpu.seen is not None:
            described |= {"seen": gpu.seen.tolist(), "has_compiler": bool(gpu.compiler)}
        if gpu.winners:
            seen = {"seen": gpu.winners.seen.tolist()}
            described["winners"] = describe(gpu.winners.trees, "winners") | seen
        index["gpu"] = described | {"costs": gpu.costs.to_store(), "kinds": gpu.kinds}
    return zipped({_INDEX: json.dumps(index, indent=1).encode(), **members}, compression)


def _version_of(gpu: GpuModel | None) -> int:
    if gpu and gpu.seen is not None:
        return 4
    return 2 if gpu and gpu.compiler else 1


def _read(file: Path | io.BytesIO, name: str) -> Model:
    try:
        with zipfile.ZipFile(file) as archive:
            index, kernels = _index(archive, name), {}
            for kernel, entry in index["kernels"].items():
                pairs = [(one, other) for one, other in entry["pairs"]]
                recipe = Recipe(dict(entry["tiles"]), pairs, dict(entry.get("anchors", {})))
                history = as_dataset(kernel, json.loads(archive.read(entry["runs"])))
                weight = float(entry.get("weight", len(history)))
                kernels[kernel] = KernelModel(
                    recipe, _trees(archive, entry), history, weight=weight
                )
            gpu = _gpu(archive, index["gpu"], index["version"]) if index.get("gpu") else None
            generic = index["generic"] and _trees(archive, index["generic"])
            start = shipped if index.get("extends_shipped") else None
            return Model(kernels, gpu, generic, index["card"], start)
    except (ModelError, PermissionError):
        raise
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0]
        raise ModelError(f"{name} is damaged, or is not a costmodel model ({cause})") from error


def _gpu(archive: zipfile.ZipFile, entry: dict[str, Any], version: int) -> GpuModel:
    won = entry.get("winners")
    return GpuModel(
        Costs.stored(entry["costs"]),
        _trees(archive, entry["speed"]),
        _trees(archive, entry["failure"]),
        _trees(archive, entry["added"]) if "added" in entry else None,
        tuple(map(int, entry.get("kinds", ()))),
        SHIPPED if entry.get("has_compiler", version > 1) else None,
        as_traits(entry["seen"]) if "seen" in entry else None,
        WinnersTrees(_trees(archive, won), as_traits(won["seen"])) if won else None,
    )


def _index(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    if sum(member.file_size for member in archive.infolist()) > _LARGEST_BYTES:
        raise ModelError(f"{name} is larger than the limit of {_LARGEST_BYTES >> 30} GiB")
    index = json.loads(archive.read(_INDEX))
    if index["format"] != FORMAT:
        raise ValueError(f"its format is {index['format']!r:.40}")
    if index["version"] > VERSION:
        raise ModelError(
            f"the model {name} has format version {index['version']}, which is newer than this "
            f"release's {VERSION}; upgrade costmodel"
        )
    return index


def _trees(archive: zipfile.ZipFile, entry: dict[str, Any]) -> Trees:
    booster = SavedBooster(archive.read(entry["trees"]))
    if booster.num_features() != len(entry["schema"]):
        raise ValueError("its schema does not match its trees")
    return Trees(entry["schema"], booster, entry["scale"])


def as_data(history: Dataset) -> dict[str, Any]:
    _, firsts, config = np.unique(history.configs.row_ids(), True, True)
    distinct, is_untimed = history.configs.take(firsts).compact(), np.isnan(history.seconds)
    # A reader that knows no `untimed` takes these for times, and finds the same order.
    seconds = np.where(is_untimed, 1 / history.scores.clip(1e-9), history.seconds)
    return {
        "problems": [
            [p.target.name, properties_of(p.target), p.shape, p.context] for p in history.problems
        ],
        "configs": {n: [c.levels, c.codes.tolist()] for n, c in distinct.columns.items()},
        "counts": np.diff(history.starts).tolist(),
        "config": config.tolist(),
        "seconds": np.where(np.isinf(seconds), 0, seconds).tolist(),
        "untimed": np.flatnonzero(is_untimed).tolist(),
        "weight": history.weight.tolist(),
    }


def as_dataset(kernel: str, data: dict[str, Any]) -> Dataset:
    problems = [
        Problem(kernel, Target(name, **known), shape, context)
        for name, known, shape, context in data["problems"]
    ]
    config, seconds = np.array(data["config"], int), np.array(data["seconds"], float)
    if not len(config) == len(seconds) == len(data["weight"]) == sum(data["counts"]):
        raise ValueError("its lists of runs differ in length")
    columns = {
        name: Column(levels, np.array(codes, np.int32)[config])
        for name, (levels, codes) in data["configs"].items()
    }
    is_untimed = np.isin(np.arange(len(config)), data.get("untimed", ()))
    return Dataset(
        problems,
        np.repeat(np.arange(len(problems)), data["counts"]),
        Table(columns, len(config)),
        np.select([is_untimed, seconds > 0], [np.nan, seconds], np.inf),
        np.array(data["weight"], float),
        is_untimed & (seconds == 1),
    )
