"""`@autotune`: tuning that lives inside an application."""

from .wrapper import autotune

__all__ = ["autotune"]
