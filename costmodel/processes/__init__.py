"""Child processes that can be killed, and that never outlive the call."""

from .group import ProcessGroup
from .sharing import SharedFile
from .worker import Worker, WorkerUnavailable

__all__ = ["ProcessGroup", "SharedFile", "Worker", "WorkerUnavailable"]
