"""What this machine's processor is."""

import functools
import platform
from pathlib import Path
from typing import Any

_VECTOR_BITS = {"avx512f": 512, "avx": 256, "sse2": 128, "asimd": 128}


def properties() -> dict[str, Any]:
    info = _cpuinfo()
    widths = [bits for flag, bits in _VECTOR_BITS.items() if flag in features().split()]
    return {
        "name": info.get("model name") or platform.processor() or platform.machine(),
        "kind": "cpu",
        "cores": usable_cores(),
        "vector_bits": max(widths, default=None),
        **_caches(),
    }


def usable_cores() -> int:
    """Cores within this process's affinity mask and its container's quota."""
    import joblib

    return int(joblib.cpu_count())


def features() -> str:
    info = _cpuinfo()
    return info.get("flags") or info.get("Features") or platform.machine()


@functools.cache
def _cpuinfo() -> dict[str, str]:
    first_core = _read(Path("/proc/cpuinfo")).split("\n\n")[0]
    pairs = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


@functools.cache
def _caches() -> dict[str, int]:
    sizes = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        level, size = _read(cache / "level"), _read(cache / "size")
        if level in ("1", "2", "3") and size.endswith("K") and _read(cache / "type")[:1] != "I":
            sizes[f"l{level}_bytes"] = int(size[:-1]) * 1024
    return sizes


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
