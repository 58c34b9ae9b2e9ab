"""Triton's driver for a GPU that is not there. Kernels can be compiled for it, but not run."""

import math
from collections.abc import Callable
from typing import Any

from ...errors import CannotStandIn
from ...interop import pytorch
from ...stand_in.device import properties_of
from ...targets import Target, machine_of
from .. import cubin
from . import adapter

_CANNOT_RUN = (
    "a Triton kernel cannot run on the stand-in for a GPU. Set TRITON_INTERPRET=1 to have Triton "
    "interpret it, or use `costmodel pretune` to choose its configs without running it"
)


class StandInDriver:
    """It answers what libraries ask of `triton.runtime.driver.active`."""

    def __init__(self, target: Target) -> None:
        self._about, self._arch = properties_of(target), machine_of(target).architecture
        self.utils = self

    def get_current_target(self) -> Any:
        return adapter.target_for(self._arch)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_device_interface(self) -> Any:
        return pytorch.loaded().cuda

    def get_active_torch_device(self) -> Any:
        return pytorch.loaded().device("cuda", 0)

    def get_benchmarker(self) -> Callable[..., Any]:
        def do_bench(launch: Callable[[], object], quantiles: Any = None, **_: Any) -> Any:
            launch()
            return [math.nan] * len(quantiles) if quantiles else math.nan

        return do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        raise CannotStandIn("a GPU's times cannot be stood in for, so do_bench cannot run")

    def get_device_properties(self, device: Any = None) -> dict[str, int]:
        return {
            "max_shared_mem": self._about.shared_memory_per_block_optin,
            "max_num_regs": self._about.regs_per_multiprocessor,
            "multiprocessor_count": self._about.multi_processor_count,
            "warpSize": self._about.warp_size,
        }

    def load_binary(self, name: str, binary: bytes, *_: Any) -> tuple[Any, ...]:
        """No handles; and then the registers, the spilled words and the most threads."""
        needs = cubin.resources_of(binary, name) if self._arch.startswith("sm_") else {}
        return None, None, needs.get("registers", 0), needs.get("stack_bytes", 0) // 4, 1024

    def launcher_cls(self, *_: Any) -> Callable[..., None]:
        def launch(*args: Any) -> None:
            if not pytorch.StandIn.recorder:
                raise CannotStandIn(_CANNOT_RUN)
            for tensor in filter(pytorch.is_tensor, args):  # it may have written any of them
                pytorch.mark(pytorch.storage_of(tensor), pytorch.NO_VALUES)

        return launch
