"""Runs and winners, kept in SQLite."""

from .database import Store, Times
from .journal import Journal, StoreChoice, store_path
from .records import Choice, Problem, Run, StoredWinner

__all__ = [
    "Choice",
    "Journal",
    "Problem",
    "Run",
    "Store",
    "StoreChoice",
    "StoredWinner",
    "Times",
    "store_path",
]
