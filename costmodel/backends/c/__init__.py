"""C kernels, built with the system compiler and run on this CPU."""

from .kernel import CKernel

__all__ = ["CKernel"]
