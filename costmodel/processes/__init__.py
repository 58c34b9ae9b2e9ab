"""Child processes that can be killed, and that never outlive the call."""

from .nursery import Nursery
from .worker import Worker

__all__ = ["Nursery", "Worker"]
