"""Bundled factories, each with its space, reference and shapes."""

from importlib import import_module

from .base import Case, Workload

_MODULES = {"matmul": "matmul_c", "matmul_cutile": "matmul_cutile"}
NAMES = tuple(_MODULES)


def workload(name: str) -> Workload:
    if name not in _MODULES:
        raise ValueError(f"there is no workload {name!r}; choose from {', '.join(NAMES)}")
    return import_module(f".{_MODULES[name]}", __name__).WORKLOAD


__all__ = ["NAMES", "Case", "Workload", "workload"]
