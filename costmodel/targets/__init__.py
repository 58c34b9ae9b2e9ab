"""The device that a kernel is tuned for."""

from .machine import Machine, machine_of
from .target import INTERPRETER, Target, as_target, chip_of, properties_of

__all__ = [
    "INTERPRETER",
    "Machine",
    "Target",
    "as_target",
    "chip_of",
    "machine_of",
    "properties_of",
]
