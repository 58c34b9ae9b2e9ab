"""One module or package per kind of kernel, behind the protocol in `base`."""

from .base import Builder, Kernel, Launch, as_kernels, chain

__all__ = ["Builder", "Kernel", "Launch", "as_kernels", "chain"]
