"""Other tuners' result files, and the plain CSV, as runs. No text is evaluated as code."""

from .documents import FileError
from .formats import read_files
from .imported import Given, ImportedRuns

__all__ = ["FileError", "Given", "ImportedRuns", "read_files"]
