"""The few things that the calling process asks of CUDA, all through CuPy."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import SetupError, import_extra


def cupy() -> Any:
    """CuPy, once it is known to see a GPU."""
    module = import_extra("cupy", "gpu")
    try:
        count = module.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise SetupError(f"no usable NVIDIA GPU was found ({error})") from error
    if not count:
        raise SetupError("no NVIDIA GPU was found")
    return module


def is_available() -> bool:
    try:
        cupy()
    except SetupError:
        return False
    return True


def properties(index: int) -> dict[str, Any]:
    runtime = cupy().cuda.runtime
    if index >= runtime.getDeviceCount():
        raise SetupError(f"there is no GPU {index}; this machine has {runtime.getDeviceCount()}")
    found = runtime.getDeviceProperties(index)
    # CUDA 13 has the memory clock only as an attribute. It is in kHz, with two transfers a cycle.
    clock_khz = runtime.deviceGetAttribute(runtime.cudaDevAttrMemoryClockRate, index)
    return {
        "name": found["name"].decode(),
        "kind": "gpu",
        "cores": found["multiProcessorCount"],
        "compute_capability": (found["major"], found["minor"]),
        "shared_bytes": found["sharedMemPerMultiprocessor"],
        "l2_bytes": found["l2CacheSize"],
        "warp_size": found["warpSize"],
        "bandwidth_gb_s": round(2 * clock_khz * found["memoryBusWidth"] / 8e6) or None,
    }


def device_of(address: int) -> int:
    """An empty array has no address, and counts as on the current device."""
    runtime = cupy().cuda.runtime
    return runtime.pointerGetAttributes(address).device if address else runtime.getDevice()


def driver_version() -> str:
    version = cupy().cuda.runtime.driverGetVersion()
    return f"CUDA {version // 1000}.{version % 1000 // 10}"


def read_bytes(address: int, size: int, index: int) -> np.ndarray:
    """Copy device memory to the host, after the work on every stream has ended."""
    module, host = cupy(), np.empty(size, np.uint8)
    with module.cuda.Device(index) as device:
        device.synchronize()
        if size:
            runtime = module.cuda.runtime
            runtime.memcpy(host.ctypes.data, address, size, runtime.memcpyDeviceToHost)
    return host


@dataclass(frozen=True)
class _RawStream:
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@contextlib.contextmanager
def on_stream(stream: Any, index: int, *, uses_torch: bool) -> Iterator[None]:
    """Make one stream current in CuPy and torch: by default that of the arrays' library."""
    module = cupy()
    with contextlib.ExitStack() as stack:
        stack.enter_context(module.cuda.Device(index))
        torch = sys.modules["torch"].cuda if uses_torch else None
        if stream is None:
            stream = torch.current_stream(index) if torch else module.cuda.get_current_stream()
        handle = _handle_of(stream)
        stack.enter_context(module.cuda.Stream.from_external(_RawStream(handle)))
        if torch:
            ours = torch.ExternalStream(handle, index) if handle else torch.default_stream(index)
            stack.enter_context(torch.stream(ours))
        yield


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for handle in (stream, getattr(stream, "ptr", None), getattr(stream, "cuda_stream", None)):
        if isinstance(handle, int):
            return handle
    raise TypeError(f"stream must be a CuPy or torch stream, or its handle, not {stream!r}")
