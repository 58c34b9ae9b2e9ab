"""What a kernel does for one config and shape, in terms that are the same for every kernel."""

from .description import describe
from .entries import ENTRIES, Structure, record_of, structure_of
from .sketch import Code, Region, Sketch

__all__ = [
    "ENTRIES",
    "Code",
    "Region",
    "Sketch",
    "Structure",
    "describe",
    "record_of",
    "structure_of",
]
