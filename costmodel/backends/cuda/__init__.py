"""CUDA C++ kernels, built by NVRTC and launched through CuPy."""

from .kernel import CudaKernel

__all__ = ["CudaKernel"]
