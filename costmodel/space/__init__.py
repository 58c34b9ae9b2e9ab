"""Spaces of configs, their constraints and groups, and templates that declare them."""

from .candidates import Candidates, candidates_of, first_guesses
from .config import Config, config_id
from .space import Space, as_list

__all__ = [
    "Candidates",
    "Config",
    "Space",
    "as_list",
    "candidates_of",
    "config_id",
    "first_guesses",
]
