"""cuTile kernels, on a GPU or on the CPU."""

from .dispatch import backend_options, launch, register_backend, set_backend
from .kernel import CuTileKernel
from .protocol import TileBackend

__all__ = [
    "CuTileKernel",
    "TileBackend",
    "backend_options",
    "launch",
    "register_backend",
    "set_backend",
]
