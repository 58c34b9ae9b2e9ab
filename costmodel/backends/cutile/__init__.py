"""cuTile kernels, compiled ahead and launched on the GPU."""

from .kernel import CuTileKernel

__all__ = ["CuTileKernel"]
