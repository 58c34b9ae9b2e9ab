"""Bundled factories, each with its space, reference and shapes."""

from importlib import import_module

from .base import Case, Workload
from .users import users_workload

CUTILE = ("matmul_cutile", "softmax", "layer_norm", "attention", "transpose")
FOR_GPU = (*CUTILE, "matmul_cuda", "convolution_cuda", "matmul_triton")
_MODULES = {"matmul": "matmul_c"} | {name: name for name in FOR_GPU}
NAMES = tuple(_MODULES)


def workload(name: str) -> Workload:
    if ":" in name:
        return users_workload(name)
    if name not in _MODULES:
        known = ", ".join(NAMES)
        raise ValueError(f"there is no workload {name!r}; give module:function, or one of {known}")
    return import_module(f".{_MODULES[name]}", __name__).WORKLOAD


def installed(name: str) -> Workload:
    """A bundled workload. Raises `SetupError` if its library or its compiler is missing."""
    chosen = workload(name)
    case = chosen.case(**dict.fromkeys(chosen.shapes[0], 64))
    case.factory(chosen.default).toolchain()
    return chosen


__all__ = ["CUTILE", "FOR_GPU", "NAMES", "Case", "Workload", "installed", "workload"]
