"""Which candidates to try next. Start at `strategy`."""

from .public import Search
from .ranker import Ranker

__all__ = ["Ranker", "Search"]
