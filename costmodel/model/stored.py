"""The prior for what a store holds, fitted once and then kept in memory and in the cache."""

import threading
import zipfile
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ..cache import Cache
from ..features import Extractor
from ..store import Store
from ..values import digest
from . import files
from .history import History
from .model import Model
from .prior import Prior

_WORTH_A_FILE = 2_000  # runs; fewer are fitted about as fast as they are loaded
_GROWTH = 0.02  # by which a large history may grow before its trees are fitted again
_MOST_KEPT = 8
_kept: dict[Hashable, Model] = {}
_lock = threading.Lock()


def stored_prior(
    store: Store, kernel: str, tiles: Mapping[str, str], extractors: Sequence[Extractor]
) -> Prior | None:
    with store.reading():
        if not (revision := store.revision(kernel)):
            return None
        name = digest(["prior", files.VERSION, revision.origin, tiles])
        # A function cannot be recognised in another process, so its prior stays in this one.
        key = (name, *map(id, extractors))
        model = _kept.get(key) or (None if extractors else _from_cache(name))
        if model and (prior := _brought_up_to_date(model, store, kernel, revision.token)):
            _keep(key, model)
            return prior
        times = store.times(kernel)
    history = History.of(times)
    if not history.is_instructive:
        return None
    card: dict[str, Any] = {"token": revision.token, "last": times.last, "runs": len(times.rows)}
    model = Model({kernel: Prior.fit(history, tiles, extractors)}, card=card)
    if extractors:
        card["extractors"] = extractors  # so that their ids are not used again
    elif len(times.rows) >= _WORTH_A_FILE:
        (cache := Cache()).put(name, files.to_bytes(model, zipfile.ZIP_STORED))
        cache.trim()
    _keep(key, model)
    return model.priors[kernel]


def _brought_up_to_date(model: Model, store: Store, kernel: str, token: str) -> Prior | None:
    prior, card = model.priors[kernel], model.card
    if card["token"] == token:
        return prior
    added = store.count_after(kernel, card["last"])
    if card["runs"] < _WORTH_A_FILE or not added or added > _GROWTH * card["runs"]:
        return None
    return prior.with_recent(History.of(store.times(kernel, after=card["last"])))


def _from_cache(name: str) -> Model | None:
    try:
        blob = Cache().get(name)
        return files.from_bytes(blob) if blob else None
    except files.ModelError:
        return None


def _keep(key: Hashable, model: Model) -> None:
    with _lock:
        _kept.pop(key, None)
        _kept[key] = model
        if len(_kept) > _MOST_KEPT:
            del _kept[next(iter(_kept))]
