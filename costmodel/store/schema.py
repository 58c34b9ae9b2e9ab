"""Opening a store file: its tables, its version, and what is refused."""

import sqlite3
import time
from pathlib import Path

from ..errors import StoreError

VERSION = 1
_APPLICATION_ID = 0x434D444C
_LOCK_TIMEOUT_S = 30
_UNWRITABLE = ("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR_SHM")
_TABLES = (
    """CREATE TABLE problems (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, kernel TEXT NOT NULL,
        target TEXT NOT NULL, properties TEXT NOT NULL, shape TEXT NOT NULL, context TEXT NOT NULL
    )""",
    "CREATE INDEX problems_by_kernel ON problems (kernel, shape)",
    "CREATE TABLE configs (id INTEGER PRIMARY KEY, config TEXT NOT NULL UNIQUE)",
    """CREATE TABLE trials (
        id INTEGER PRIMARY KEY, uid TEXT NOT NULL UNIQUE,
        problem INTEGER NOT NULL REFERENCES problems, config INTEGER NOT NULL REFERENCES configs,
        status TEXT NOT NULL, seconds REAL, error TEXT, disturbed INTEGER NOT NULL,
        details TEXT NOT NULL, created REAL NOT NULL
    )""",
    "CREATE INDEX trials_by_problem ON trials (problem)",
    """CREATE TABLE winners (
        id INTEGER PRIMARY KEY,
        problem INTEGER NOT NULL REFERENCES problems, config INTEGER NOT NULL REFERENCES configs,
        seconds REAL NOT NULL, low REAL NOT NULL, high REAL NOT NULL,
        details TEXT NOT NULL, replay BLOB, created REAL NOT NULL
    )""",
    """CREATE TABLE choices (
        key TEXT PRIMARY KEY, call TEXT NOT NULL, family TEXT NOT NULL, kernel TEXT NOT NULL,
        target TEXT NOT NULL, shape TEXT NOT NULL, config TEXT NOT NULL, seconds REAL,
        details TEXT NOT NULL, created REAL NOT NULL
    )""",
    "CREATE INDEX choices_by_call ON choices (call)",
    "CREATE INDEX choices_by_family ON choices (family)",
    "CREATE TABLE revisions (kernel TEXT PRIMARY KEY, origin TEXT NOT NULL, token TEXT NOT NULL)",
)
# It is made with the first such trial. SQLite keeps it up, so earlier releases can still write.
IS_DESCRIBED = """instr(details, '"structure":')"""
DESCRIBED_INDEX = f"CREATE INDEX IF NOT EXISTS described ON trials (id) WHERE {IS_DESCRIBED}"
# It is made with its first row, and earlier releases pass over it.
MET_TABLE = """CREATE TABLE IF NOT EXISTS met (
    call TEXT NOT NULL, function TEXT NOT NULL, kernel TEXT NOT NULL, target TEXT NOT NULL,
    shape TEXT NOT NULL, arguments TEXT NOT NULL, created REAL NOT NULL, UNIQUE (call, function)
)"""


def connect(path: Path, *, create: bool) -> sqlite3.Connection:
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.exists():
        raise StoreError(f"there is no store at {path}")
    try:
        return _open(path, "mode=rwc" if create else "mode=rw", create)
    except sqlite3.OperationalError as error:
        if create or not error.sqlite_errorname.startswith(_UNWRITABLE):
            raise
        # Even a reader of a WAL database makes files beside it, which takes leave and room.
        return _open(path, "immutable=1", create)


def _open(path: Path, mode: str, create: bool) -> sqlite3.Connection:
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?{mode}",
        uri=True,
        timeout=_LOCK_TIMEOUT_S,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        if _is_blank(connection, path):
            if not create:
                connection.close()
                connection = sqlite3.connect(":memory:", isolation_level=None)
            _create_tables(connection, path)
        # In WAL mode this survives a killed process; only a power cut can lose the last trials.
        connection.execute("PRAGMA synchronous = NORMAL")
    except BaseException:
        connection.close()
        raise
    return connection


def _is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    owner, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (owner or version or tables):
        return True
    if owner != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database, not a costmodel store")
    if version > VERSION:
        raise StoreError(
            f"the store {path} has format version {version}, which is newer than this release's "
            f"{VERSION}; upgrade costmodel"
        )
    return False


def _create_tables(connection: sqlite3.Connection, path: Path) -> None:
    deadline = time.monotonic() + _LOCK_TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # This pragma does not wait for the lock as statements do.
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _is_blank(connection, path):
            for statement in _TABLES:
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {VERSION}")
