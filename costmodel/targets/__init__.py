"""The device that a kernel is tuned for."""

from .target import Target, as_target, properties_of

__all__ = ["Target", "as_target", "properties_of"]
