"""Common GPUs by name, with their makers' nominal figures."""

import difflib
import functools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple


class GpuSpec(NamedTuple):
    """A GPU model. Rates are at the boost clock, dense, and with float32 accumulation."""

    architecture: str
    cores: int  # SMs or compute units
    l2_mib: float
    bandwidth_gb_s: float
    float32_tflops: float
    matrix_tflops: float  # of float16


class Architecture(NamedTuple):
    """What one SM or compute unit has."""

    compute_capability: tuple[int, int] | None
    warp_size: int
    shared_kib: int
    register_kib: int
    threads: int
    tf32_share: float  # TF32's matrix rate over float16's; float32's on AMD chips without TF32
    copies_ahead: bool  # whether it copies asynchronously from global to shared memory
    typical: str  # the model whose rates stand in for those of one that is not listed
    chip: str  # the compilers' name for it
    # The matrix rates of narrower operands, over float16's. Those it lacks run at float16's.
    int8_speedup: float = 1
    float8_speedup: float = 1
    float4_speedup: float = 1


ARCHITECTURES = {
    "sm_70": Architecture((7, 0), 32, 96, 256, 2048, 0, False, "V100", "sm_70"),
    "sm_75": Architecture((7, 5), 32, 64, 256, 1024, 0, False, "RTX 2080 Ti", "sm_75", 2),
    "sm_80": Architecture((8, 0), 32, 164, 256, 2048, 0.5, True, "A100", "sm_80", 2),
    "sm_86": Architecture((8, 6), 32, 100, 256, 1536, 0.5, True, "RTX 3090", "sm_86", 2),
    "sm_89": Architecture((8, 9), 32, 100, 256, 1536, 0.5, True, "RTX 4090", "sm_89", 2, 2),
    "sm_90": Architecture((9, 0), 32, 228, 256, 2048, 0.5, True, "H100", "sm_90", 2, 2),
    "sm_100": Architecture((10, 0), 32, 228, 256, 2048, 0.5, True, "B200", "sm_100", 2, 2, 4),
    "sm_103": Architecture((10, 3), 32, 228, 256, 2048, 0.5, True, "B300", "sm_103", 1, 2, 6),
    "sm_120": Architecture((12, 0), 32, 100, 256, 1536, 0.5, True, "RTX 5090", "sm_120", 2, 2, 4),
    "sm_121": Architecture((12, 1), 32, 100, 256, 1536, 0.5, True, "GB10", "sm_121", 2, 2, 4),
    "cdna1": Architecture(None, 64, 64, 256, 2560, 0.25, False, "MI100", "gfx908"),
    "cdna2": Architecture(None, 64, 64, 512, 2048, 0.25, False, "MI250X", "gfx90a"),
    "cdna3": Architecture(None, 64, 64, 512, 2048, 0.5, False, "MI300X", "gfx942", 2, 2),
    "cdna4": Architecture(None, 64, 160, 512, 2048, 0.0625, False, "MI355X", "gfx950", 2, 2, 4),
    "rdna2": Architecture(None, 32, 64, 256, 1024, 0, False, "W6600", "gfx1030"),
    "rdna3": Architecture(None, 32, 64, 384, 1024, 0, False, "AMD Radeon RX 7900 XTX", "gfx1100"),
    "rdna4": Architecture(
        None, 32, 64, 384, 1024, 0, False, "AMD Radeon RX 9070 XT", "gfx1201", 2, 2
    ),
}
# These names and figures are part of stored keys, so they never change, and new GPUs go into
# `_LATER`. One that is not listed is stored under the driver's name in lower case, and so is an
# entry that starts with "NVIDIA" or "AMD".
_IN_KEYS = {
    "V100": GpuSpec("sm_70", 80, 6, 900, 15.7, 125),
    "T4": GpuSpec("sm_75", 40, 4, 320, 8.1, 65),
    "RTX 2080 Ti": GpuSpec("sm_75", 68, 5.5, 616, 13.4, 53.8),
    "Titan RTX": GpuSpec("sm_75", 72, 6, 672, 16.3, 130),
    "A100": GpuSpec("sm_80", 108, 40, 1555, 19.5, 312),
    "A100 80GB": GpuSpec("sm_80", 108, 40, 2039, 19.5, 312),
    "A100 80GB PCIe": GpuSpec("sm_80", 108, 40, 1935, 19.5, 312),
    "A30": GpuSpec("sm_80", 56, 24, 933, 10.3, 165),
    "A10": GpuSpec("sm_86", 72, 6, 600, 31.2, 125),
    "A10G": GpuSpec("sm_86", 80, 6, 600, 35, 70),
    "A40": GpuSpec("sm_86", 84, 6, 696, 37.4, 149.7),
    "A4000": GpuSpec("sm_86", 48, 4, 448, 19.2, 76.7),
    "A5000": GpuSpec("sm_86", 64, 6, 768, 27.8, 111.1),
    "A6000": GpuSpec("sm_86", 84, 6, 768, 38.7, 154.8),
    "RTX 3060": GpuSpec("sm_86", 28, 2.25, 360, 12.7, 25.5),
    "RTX 3060 Laptop": GpuSpec("sm_86", 30, 3, 336, 10.9, 21.9),
    "NVIDIA GeForce RTX 3060 Ti": GpuSpec("sm_86", 38, 4, 448, 16.2, 32.4),
    "RTX 3070": GpuSpec("sm_86", 46, 4, 448, 20.3, 40.6),
    "RTX 3080": GpuSpec("sm_86", 68, 5, 760, 29.8, 59.5),
    "NVIDIA GeForce RTX 3080 Ti": GpuSpec("sm_86", 80, 6, 912, 34.1, 68.2),
    "RTX 3090": GpuSpec("sm_86", 82, 6, 936, 35.6, 71),
    "NVIDIA GeForce RTX 3090 Ti": GpuSpec("sm_86", 84, 6, 1008, 40, 80),
    "L4": GpuSpec("sm_89", 58, 48, 300, 30.3, 121),
    "NVIDIA L20": GpuSpec("sm_89", 92, 96, 864, 59.8, 119.5),
    "L40": GpuSpec("sm_89", 142, 96, 864, 90.5, 181),
    "L40S": GpuSpec("sm_89", 142, 96, 864, 91.6, 362),
    "NVIDIA GeForce RTX 4060": GpuSpec("sm_89", 24, 24, 272, 15.1, 30.2),
    "NVIDIA GeForce RTX 4060 Ti": GpuSpec("sm_89", 34, 32, 288, 22.1, 44.1),
    "NVIDIA GeForce RTX 4070": GpuSpec("sm_89", 46, 36, 504, 29.1, 58.3),
    "NVIDIA GeForce RTX 4070 SUPER": GpuSpec("sm_89", 56, 48, 504, 35.5, 71),
    "NVIDIA GeForce RTX 4070 Ti": GpuSpec("sm_89", 60, 48, 504, 40.1, 80.2),
    "NVIDIA GeForce RTX 4070 Ti SUPER": GpuSpec("sm_89", 66, 48, 672, 44.1, 88.2),
    "RTX 4080": GpuSpec("sm_89", 76, 64, 717, 48.7, 97.5),
    "NVIDIA GeForce RTX 4080 SUPER": GpuSpec("sm_89", 80, 64, 736, 52.2, 104.4),
    "RTX 4090": GpuSpec("sm_89", 128, 72, 1008, 82.6, 165.2),
    "RTX 6000 Ada": GpuSpec("sm_89", 142, 96, 960, 91.1, 364),
    "H100": GpuSpec("sm_90", 132, 50, 3350, 67, 989),
    "H100 PCIe": GpuSpec("sm_90", 114, 50, 2000, 51, 756),
    "H100 NVL": GpuSpec("sm_90", 132, 60, 3900, 60, 835),
    "NVIDIA H800": GpuSpec("sm_90", 132, 50, 3350, 67, 989),
    "NVIDIA H20": GpuSpec("sm_90", 78, 60, 4000, 44, 148),
    "H200": GpuSpec("sm_90", 132, 60, 4800, 67, 989),
    "B200": GpuSpec("sm_100", 148, 126, 8000, 75, 2250),
    "NVIDIA GeForce RTX 5060 Ti": GpuSpec("sm_120", 36, 32, 448, 23.7, 47.4),
    "NVIDIA GeForce RTX 5070": GpuSpec("sm_120", 48, 48, 672, 30.9, 61.7),
    "NVIDIA GeForce RTX 5070 Ti": GpuSpec("sm_120", 70, 48, 896, 43.9, 87.9),
    "RTX 5080": GpuSpec("sm_120", 84, 64, 960, 56.3, 112.6),
    "RTX 5090": GpuSpec("sm_120", 170, 96, 1792, 104.8, 209.5),
    "W6600": GpuSpec("rdna2", 28, 2, 224, 10.4, 20.8),
    "AMD Radeon RX 7900 XT": GpuSpec("rdna3", 84, 6, 800, 51.5, 103),
    "AMD Radeon RX 7900 XTX": GpuSpec("rdna3", 96, 6, 960, 61.4, 123),
    "AMD Radeon PRO W7900": GpuSpec("rdna3", 96, 6, 864, 61.3, 123),
    "AMD Radeon RX 9070 XT": GpuSpec("rdna4", 64, 8, 640, 48.7, 195),
    "MI100": GpuSpec("cdna1", 120, 8, 1229, 23.1, 184.6),
    "MI210": GpuSpec("cdna2", 104, 8, 1638, 22.6, 181),
    "MI250X": GpuSpec("cdna2", 110, 8, 1638, 23.9, 191.5),  # one die, which programs see as a GPU
    "AMD Instinct MI300A": GpuSpec("cdna3", 228, 24, 5300, 122.6, 980.6),
    "MI300X": GpuSpec("cdna3", 304, 32, 5300, 163.4, 1307.4),
    "AMD Instinct MI325X": GpuSpec("cdna3", 304, 32, 6000, 163.4, 1307.4),
    "AMD Instinct MI350X": GpuSpec("cdna4", 256, 32, 8000, 144.2, 2306.9),
    "MI355X": GpuSpec("cdna4", 256, 32, 8000, 157.3, 2516.6),
}
_LATER = {
    "A800": GpuSpec("sm_80", 108, 40, 1555, 19.5, 312),
    "A800 80GB": GpuSpec("sm_80", 108, 40, 2039, 19.5, 312),
    "H800 PCIe": GpuSpec("sm_90", 114, 50, 2039, 51, 756),
    "GH200": GpuSpec("sm_90", 132, 60, 4000, 67, 989),
    "GB200": GpuSpec("sm_100", 152, 126, 8000, 80, 2500),
    "B300": GpuSpec("sm_103", 148, 126, 8000, 75, 2250),
    "GB300": GpuSpec("sm_103", 152, 126, 8000, 80, 2500),
    "RTX PRO 6000": GpuSpec("sm_120", 188, 128, 1792, 126, 503.8),
    "RTX PRO 6000 Server": GpuSpec("sm_120", 188, 128, 1597, 120, 480),
    "RTX PRO 6000 Max-Q": GpuSpec("sm_120", 188, 128, 1792, 110, 439),
    "GB10": GpuSpec("sm_121", 48, 24, 273, 31, 125),
    # As ROCm names the MI325X, MI350X and MI355X on some hosts.
    "AMD Instinct MI325 OAM": _IN_KEYS["AMD Instinct MI325X"],
    "AMD Instinct MI350 OAM": _IN_KEYS["AMD Instinct MI350X"],
    "AMD Instinct MI355 OAM": _IN_KEYS["MI355X"],
    "Radeon AI PRO R9700": GpuSpec("rdna4", 64, 8, 645, 47.8, 191),
}
GPUS = _LATER | _IN_KEYS
# By ROCm's name for a chip, without its last digits where they make no difference.
_GFX = {"gfx908": "cdna1", "gfx90a": "cdna2", "gfx94": "cdna3", "gfx95": "cdna4"}
_GFX |= {"gfx10": "rdna2", "gfx11": "rdna3", "gfx12": "rdna4"}
_BRANDS = "nvidia|amd|geforce|tesla|quadro|radeon|instinct|pro|rtx|rx|gpu|generation"
# A name with one of these words is another chip than the name without it.
_VARIANTS = {"ti", "super", "laptop", "ada", "mig", "d", "x", "xp", "v", "black"}


@functools.lru_cache(maxsize=256)
def listed_as(name: str) -> str | None:
    """The GPU that a name stands for. An architecture's name stands for a typical one."""
    wanted = re.sub(r"^sm[_ ]?(\d+)[af]?$", r"sm_\1", name.strip().lower())
    named = (one.typical for key, one in ARCHITECTURES.items() if wanted in (key, one.chip))
    return next(named, None) or _best_match(name, GPUS)


@functools.lru_cache(maxsize=256)
def look_up(name: str, is_bare: bool = True) -> tuple[str, dict[str, Any]]:
    """The model's name in stored keys, and its properties. An unknown name has none.

    A name that is not bare comes with a driver's figures. Its key must stay as it was stored, so
    it gets none from `_LATER`.
    """
    keyed = _best_match(name, _IN_KEYS)
    model = keyed or " ".join(re.split(r"[\s_]+", name.strip().lower()))
    if not (listed := listed_as(name) if is_bare else keyed):
        arch = re.fullmatch(r"sm (\d{1,2})(\d)[af]?", model) if is_bare else None
        capability = arch and tuple(map(int, arch.groups()))
        return model, {"kind": "gpu", "compute_capability": capability} if capability else {}
    gpu = GPUS[listed]
    architecture = ARCHITECTURES[gpu.architecture]
    return model.lower() if model.startswith(("NVIDIA ", "AMD ")) else model, {
        "kind": "gpu",
        "compute_capability": architecture.compute_capability,
        "cores": gpu.cores,
        "shared_bytes": architecture.shared_kib * 1024,
        "l2_bytes": int(gpu.l2_mib * 2**20),
        "bandwidth_gb_s": gpu.bandwidth_gb_s,
        "warp_size": architecture.warp_size,
    }


def nearest(name: str) -> str | None:
    """The listed GPU of which this name may be a misspelling."""
    spellings = {" ".join(sorted(words_of(model))): model for model in GPUS}
    text = " ".join(sorted(words_of(name)))
    digits = re.sub(r"(?<=\d)o+", lambda found: "0" * len(found[0]), text)
    return next(map(spellings.get, difflib.get_close_matches(digits, spellings, 1, 0.8)), None)


def _best_match(name: str, models: Iterable[str]) -> str | None:
    words = words_of(name)
    contained = (model for model in models if words_of(model) <= words)
    matches = [model for model in contained if not (words - words_of(model)) & _VARIANTS]
    return max(matches, key=lambda match: len(words_of(match)), default=None)


def architecture_named(text: str) -> str | None:
    """The AMD architecture that a word such as "gfx942" in the text stands for, or None."""
    return next((name for gfx, name in _GFX.items() if gfx in text.lower()), None)


def from_rocm(name: str, gfx: str, units: int) -> tuple[str, dict[str, Any]]:
    """A GPU's name and properties from what ROCm reports. `gfx` is its `gcnArchName`.

    ROCm's figures need correcting: the name may be empty or just "Radeon Graphics", `units` counts
    pairs of compute units on RDNA, and shared memory may be the total of all units.
    """
    if not (known := architecture_named(gfx)):
        return name.strip() or f"AMD {gfx.partition(':')[0]}".strip(), {"cores": units}
    architecture, cores = ARCHITECTURES[known], units * (1 + known.startswith("rdna"))
    if listed := listed_as(name):
        cores = units if units == GPUS[listed].cores else cores
    elif not any(map(str.isdigit, name)):
        alike = (model for model, gpu in _IN_KEYS.items() if gpu[:2] == (known, cores))
        name = next(alike, f"AMD {gfx.partition(':')[0]} with {cores} compute units")
    shared_bytes = architecture.shared_kib * 1024
    return name, {"cores": cores, "shared_bytes": shared_bytes, "warp_size": architecture.warp_size}


@functools.lru_cache(maxsize=512)
def words_of(name: str) -> frozenset[str]:
    text = re.sub(r"mobile|max-q", "laptop", name.lower())
    text = re.sub(_BRANDS, " ", re.sub(r"pro[\s_]*(?=6000)", "p", text))  # not the Quadro 6000
    text = re.sub(r"(?<=\d)(ti|super|laptop|ada|pcie|sxm|nvl|d\b)", r" \1", text)
    return frozenset(re.findall(r"[a-z0-9]+", re.sub(r"(?<=\d)\s+gb", "gb", text)))
