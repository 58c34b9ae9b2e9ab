"""Triton kernels, compiled ahead and launched as cubins."""

from .kernel import TritonKernel

__all__ = ["TritonKernel"]
