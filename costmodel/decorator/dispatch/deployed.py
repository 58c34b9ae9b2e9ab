"""The winners file, which `deploy` and `pretune` write. It needs no store and no XGBoost."""

import functools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.labels import relabelled
from ...core.paths import StrPath, write_whole
from ...core.values import SIZE_RELATIONS, is_number
from ...store import Problem, StoredChoice
from ...targets import Target
from .pretuned import PredictedChoice

FORMAT, VERSION = "costmodel winners", 2  # a file without predictions is still of version 1
_NOTICE = "The configs under 'predictions' were predicted by a model. None was timed or checked."
_FLAT = re.compile(r"[\[{][^\[\]{}]*[\]}]")
_IN_A_PREDICTION = {"kernel": str, "target": str, "shape": dict, "labels": dict, "configs": list}
_LARGEST_BYTES = 64 << 20
_IN_A_SELECTOR = {"kernel": str, "target": str, "configs": dict, "otherwise": str}
_IN_ANY_DETAILS = {"finalists": list, "code": str, "space": str}
_IN_TODAYS_DETAILS = {"verdicts": dict, "checks": list, "source": str}
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


@dataclass(frozen=True)
class Deployed:
    """The content of a winners file."""

    choices: list[StoredChoice] = field(default_factory=list)
    selectors: list[dict[str, Any]] = field(default_factory=list)
    predictions: list[PredictedChoice] = field(default_factory=list)
    _models: dict[int, Any] = field(default_factory=dict)  # by selector, once they are unpacked

    def ranking(self, kernel: str, target: str, shape: dict[str, Any]) -> list[dict[str, Any]]:
        """Configs, best first. A device with no selector of its own gets none."""
        for selector in self.selectors:
            if (selector["kernel"], selector["target"]) == (kernel, target):
                if "model" in selector:
                    return self._by_model(selector, shape)
                return _by_tree(selector, shape | relabelled(shape, selector.get("labels", {})))
        return []

    def _by_model(self, selector: dict[str, Any], shape: dict[str, Any]) -> list[dict[str, Any]]:
        from ...core.columns import Table
        from ...model import portable

        kernel, configs = selector["kernel"], list(selector["configs"].values())
        try:
            if (known := self._models.get(id(selector))) is None:
                model = portable.unpacked(kernel, selector["model"])
                targets = (problem.target for problem in model.history.problems)
                target = next((t for t in targets if t.model == selector["target"]), None)
                known = model, Table.of(configs), target or Target(selector["target"])
            model, table, target = self._models[id(selector)] = known
            scores = model.predict(table, Problem(kernel, target, shape)).mean
        except _DAMAGE as error:
            raise ValueError(f"the selector for {kernel} is damaged ({error})") from error
        return [configs[row] for row in (-scores).argsort(kind="stable").tolist()]


def _by_tree(selector: dict[str, Any], shape: Mapping[str, Any]) -> list[dict[str, Any]]:
    node = selector["tree"]
    while isinstance(node, dict):
        node = node["then" if holds(node["if"], shape) else "else"]
    return [selector["configs"][name] for name in f"{node} {selector['otherwise']}".split()]


def holds(test: list[Any], shape: Mapping[str, Any]) -> bool:
    """Whether a selector's test `[names, relation, value]` holds for those entries' product."""
    names, relation, value = test
    entries = [shape.get(name) for name in names]
    if relation == "is":
        return bool(entries[0] == value)
    if not all(map(is_number, entries)):
        return False
    return bool(SIZE_RELATIONS[relation](math.prod(entries), value))


def load(path: StrPath | None) -> Deployed:
    if path is None:
        return Deployed()
    file = Path(path).expanduser()
    if not file.is_file():
        raise ValueError(f"there is no file of winners at {file}")
    if file.stat().st_size > _LARGEST_BYTES:
        raise ValueError(f"{file} is larger than the limit of {_LARGEST_BYTES >> 20} MiB")
    return _parsed(file.absolute(), file.stat().st_mtime_ns)


@functools.lru_cache(maxsize=8)
def _parsed(file: Path, _modified: int) -> Deployed:
    try:
        data = json.loads(file.read_bytes())
        if data["format"] != FORMAT:
            raise ValueError(f"its format is {data['format']!r:.40}")
        if data["version"] <= VERSION:
            for selector in data["selectors"]:
                _require(selector, _IN_A_SELECTOR)
                _check(selector, selector["tree"])
            for winner in data["winners"]:
                _require(details := winner["details"], _IN_ANY_DETAILS)
                _require(details, _IN_TODAYS_DETAILS if "format" in details else {})
            filed = (one | {"details": one["details"] | {"filed": True}} for one in data["winners"])
            predictions = list(map(_prediction, data.get("predictions", ())))
            choices = [StoredChoice(**one) for one in filed]
            return Deployed(choices, list(data["selectors"]), predictions)
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{file} is damaged, or is not a file of winners ({cause})") from error
    raise ValueError(
        f"{file} has format version {data['version']}, which is newer than this release's "
        f"{VERSION}; upgrade costmodel"
    )


def load_to_update(file: Path) -> Deployed:
    """What a file holds, if anything. It raises for one that must not be overwritten."""
    return load(file if file.exists() and (file.stat().st_size or file.is_dir()) else None)


def update(file: Path, **members: list[Any]) -> None:
    """Write `winners`, `selectors` or `predictions` into the file, and keep what else it has."""
    is_new = load_to_update(file) == Deployed()
    known = {} if is_new else json.loads(file.read_bytes())
    lists = {
        name: known.get(name, []) for name in ("predictions", "winners", "selectors")
    } | members
    if lists["predictions"]:
        data = {"format": FORMAT, "version": VERSION, "notice": _NOTICE, **lists}
    else:
        del lists["predictions"]
        data = {"format": FORMAT, "version": 1, **lists}
    # The innermost lists and objects go on one line. JSON has no raw newline inside a string.
    text = _FLAT.sub(lambda found: re.sub(r"\n *", " ", found[0]), json.dumps(data, indent=1))
    file.parent.mkdir(parents=True, exist_ok=True)
    write_whole(file, f"{text}\n".encode())
    _parsed.cache_clear()  # two writes may fall within one tick of the file's clock


def _prediction(entry: dict[str, Any]) -> PredictedChoice:
    _require(entry, _IN_A_PREDICTION)
    if not entry["configs"] or not all(isinstance(one, dict) for one in entry["configs"]):
        raise ValueError(f"the configs of {entry['kernel']} are {entry['configs']!r:.40}")
    Target(entry["target"])  # which refuses an empty name
    return PredictedChoice(**entry)


def _require(entry: dict[str, Any], members: Mapping[str, type]) -> None:
    for name, kind in members.items():
        if not isinstance(entry[name], kind):
            raise ValueError(f"its {name!r} is {entry[name]!r:.40}")


def _check(selector: dict[str, Any], node: Any) -> None:
    """Refuse a malformed selector, since the file may have been edited by hand."""
    if isinstance(node, dict):
        if node["if"][1] not in ("is", *SIZE_RELATIONS):
            raise ValueError(f"a test is {node['if']!r:.80}")
        holds(node["if"], dict.fromkeys(node["if"][0], 1))
        _check(selector, node["then"])
        _check(selector, node["else"])
    elif unknown := {*node.split(), *selector["otherwise"].split()} - selector["configs"].keys():
        raise ValueError(f"{selector['kernel']} on {selector['target']} has no {min(unknown)}")
