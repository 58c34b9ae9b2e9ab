"""Runs and winners, kept in SQLite."""

from .access import StoreAccess, StoreArgument, store_path
from .database import Store, Times
from .records import MetCall, Problem, Run, StoredChoice, StoredWinner, shape_of_arrays

__all__ = [
    "MetCall",
    "Problem",
    "Run",
    "Store",
    "StoreAccess",
    "StoreArgument",
    "StoredChoice",
    "StoredWinner",
    "Times",
    "shape_of_arrays",
    "store_path",
]
