"""Child processes that can be killed, and that never outlive the call."""

from .nursery import Nursery
from .sharing import SharedFile
from .worker import Worker, WorkerUnavailable

__all__ = ["Nursery", "SharedFile", "Worker", "WorkerUnavailable"]
