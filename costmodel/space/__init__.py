"""What may be tried: spaces, their constraints, and the legal configs for one problem."""

from .candidates import Candidates, as_list, first_guesses
from .config import Config
from .space import Space

__all__ = ["Candidates", "Config", "Space", "as_list", "first_guesses"]
