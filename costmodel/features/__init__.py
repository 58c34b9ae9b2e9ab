"""Numbers from config, shape and target. No feature depends on what a kernel is called."""

from .recipe import Extractor, Recipe, Rows, as_matrix

__all__ = ["Extractor", "Recipe", "Rows", "as_matrix"]
