"""Where the store and the caches live."""

import os
from pathlib import Path

import platformdirs

StrPath = str | os.PathLike[str]


def default_store() -> Path:
    return (_home() or platformdirs.user_data_path("costmodel")) / "runs.sqlite"


def cache_folder() -> Path:
    home = _home()
    return home / "cache" if home else platformdirs.user_cache_path("costmodel")


def _home() -> Path | None:
    home = os.environ.get("COSTMODEL_HOME")
    return Path(home).expanduser().absolute() if home else None
