"""The device that a kernel is tuned for."""

from .machine import Machine, machine_of
from .target import Target, as_target, chip_of, properties_of

__all__ = ["Machine", "Target", "as_target", "chip_of", "machine_of", "properties_of"]
