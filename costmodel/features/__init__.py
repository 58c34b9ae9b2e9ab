"""Numbers from config, shape and target. No feature depends on what a kernel is called."""

from .plain import Features
from .recipe import Extractor, Recipe, Rows, as_matrix, related_pairs

__all__ = ["Extractor", "Features", "Recipe", "Rows", "as_matrix", "related_pairs"]
