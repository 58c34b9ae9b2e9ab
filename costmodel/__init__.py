"""A kernel autotuner that ranks configurations and measures only the best few."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .backends.c import CKernel
    from .backends.call import Call
    from .backends.cuda import CudaKernel
    from .backends.cutile import (
        CuTileKernel,
        TileBackend,
        backend_options,
        launch,
        register_backend,
        set_backend,
    )
    from .backends.triton import TritonKernel
    from .decorator.factory.wrapper import autotune
    from .decorator.triton.decorator import triton_autotune
    from .decorator.triton.patch import patch_triton
    from .errors import CostmodelWarning, SetupError, TuningError
    from .exhaustive import cutile_on_cpu, exhaustive_search
    from .interop.arrays import ArraySpec
    from .measure.trial import Trial
    from .pretuning import pretune
    from .search import Search
    from .space import Space, config_id
    from .space.module import Module
    from .space.template import Template
    from .targets import Target
    from .training.estimator import CostModel
    from .training.frames import evaluate, import_runs, load_runs
    from .tune import rank_then_measure
    from .tuning.result import Result

__version__ = "0.1.0"

__all__ = [
    "ArraySpec",
    "CKernel",
    "Call",
    "CostModel",
    "CostmodelWarning",
    "CuTileKernel",
    "CudaKernel",
    "Module",
    "Result",
    "Search",
    "SetupError",
    "Space",
    "Target",
    "Template",
    "TileBackend",
    "Trial",
    "TritonKernel",
    "TuningError",
    "autotune",
    "backend_options",
    "config_id",
    "cutile_on_cpu",
    "evaluate",
    "exhaustive_search",
    "import_runs",
    "launch",
    "load_runs",
    "patch_triton",
    "pretune",
    "rank_then_measure",
    "register_backend",
    "set_backend",
    "triton_autotune",
]

# Names load on first use, so that importing the package costs nothing.
_MODULES = {
    "interop.arrays": "ArraySpec",
    "backends.c": "CKernel",
    "backends.call": "Call",
    "backends.cuda": "CudaKernel",
    "backends.cutile": (
        "CuTileKernel TileBackend backend_options launch register_backend set_backend"
    ),
    "backends.triton": "TritonKernel",
    "decorator.factory.wrapper": "autotune",
    "decorator.triton.decorator": "triton_autotune",
    "decorator.triton.patch": "patch_triton",
    "errors": "CostmodelWarning SetupError TuningError",
    "training.estimator": "CostModel",
    "exhaustive": "cutile_on_cpu exhaustive_search",
    "training.frames": "evaluate import_runs load_runs",
    "measure.trial": "Trial",
    "pretuning": "pretune",
    "search": "Search",
    "space": "Space config_id",
    "space.module": "Module",
    "space.template": "Template",
    "targets": "Target",
    "tune": "rank_then_measure",
    "tuning.result": "Result",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'costmodel' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
