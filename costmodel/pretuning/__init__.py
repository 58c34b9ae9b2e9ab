"""Choosing the configs of a whole program for a GPU that is not there."""

from .session import pretune

__all__ = ["pretune"]
