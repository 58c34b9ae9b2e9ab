"""Common GPUs by name, with their makers' nominal figures."""

import functools
import re
from typing import Any

# Model: compute capability, SMs or compute units, shared KiB per SM, L2 MiB, GB/s, warp size.
_GPUS: dict[str, tuple[tuple[int, int] | None, int, int, float, float, int]] = {
    "V100": ((7, 0), 80, 96, 6, 900, 32),
    "T4": ((7, 5), 40, 64, 4, 320, 32),
    "RTX 2080 Ti": ((7, 5), 68, 64, 5.5, 616, 32),
    "Titan RTX": ((7, 5), 72, 64, 6, 672, 32),
    "A100": ((8, 0), 108, 164, 40, 1555, 32),
    "A100 80GB": ((8, 0), 108, 164, 40, 2039, 32),
    "A100 80GB PCIe": ((8, 0), 108, 164, 40, 1935, 32),
    "A30": ((8, 0), 56, 164, 24, 933, 32),
    "A10": ((8, 6), 72, 100, 6, 600, 32),
    "A10G": ((8, 6), 80, 100, 6, 600, 32),
    "A40": ((8, 6), 84, 100, 6, 696, 32),
    "A4000": ((8, 6), 48, 100, 4, 448, 32),
    "A5000": ((8, 6), 64, 100, 6, 768, 32),
    "A6000": ((8, 6), 84, 100, 6, 768, 32),
    "RTX 3060": ((8, 6), 28, 100, 2.25, 360, 32),
    "RTX 3060 Laptop": ((8, 6), 30, 100, 3, 336, 32),
    "RTX 3070": ((8, 6), 46, 100, 4, 448, 32),
    "RTX 3080": ((8, 6), 68, 100, 5, 760, 32),
    "RTX 3090": ((8, 6), 82, 100, 6, 936, 32),
    "L4": ((8, 9), 58, 100, 48, 300, 32),
    "L40": ((8, 9), 142, 100, 96, 864, 32),
    "L40S": ((8, 9), 142, 100, 96, 864, 32),
    "RTX 4080": ((8, 9), 76, 100, 64, 717, 32),
    "RTX 4090": ((8, 9), 128, 100, 72, 1008, 32),
    "RTX 6000 Ada": ((8, 9), 142, 100, 96, 960, 32),
    "H100": ((9, 0), 132, 228, 50, 3350, 32),
    "H100 PCIe": ((9, 0), 114, 228, 50, 2000, 32),
    "H100 NVL": ((9, 0), 132, 228, 60, 3900, 32),
    "H200": ((9, 0), 132, 228, 60, 4800, 32),
    "B200": ((10, 0), 148, 228, 126, 8000, 32),
    "RTX 5080": ((12, 0), 84, 100, 64, 960, 32),
    "RTX 5090": ((12, 0), 170, 100, 96, 1792, 32),
    "W6600": (None, 28, 64, 2, 224, 32),
    "MI100": (None, 120, 64, 8, 1229, 64),
    "MI210": (None, 104, 64, 8, 1638, 64),
    "MI250X": (None, 110, 64, 8, 1638, 64),  # one of its two dies, which is what a program sees
    "MI300X": (None, 304, 64, 32, 5300, 64),
    "MI355X": (None, 256, 160, 32, 8000, 64),
}
_BRANDS = "nvidia|amd|geforce|tesla|quadro|radeon|instinct|pro|rtx|gpu|generation"
# A name with one of these words is another chip than the name without it.
_VARIANTS = {"ti", "super", "laptop", "ada", "mig", "d", "x", "xp", "v", "black"}


@functools.lru_cache(maxsize=256)
def look_up(name: str) -> tuple[str, dict[str, Any]]:
    """The model's usual name and its properties. An unknown name has none."""
    words = _words(name)
    matches = [
        model
        for model in _GPUS
        if _words(model) <= words and not (words - _words(model)) & _VARIANTS
    ]
    if not matches:
        return " ".join(re.split(r"[\s_]+", name.strip().lower())), {}
    model = max(matches, key=lambda match: len(_words(match)))
    capability, cores, shared_kib, l2_mib, bandwidth, warp_size = _GPUS[model]
    return model, {
        "kind": "gpu",
        "compute_capability": capability,
        "cores": cores,
        "shared_bytes": shared_kib * 1024,
        "l2_bytes": int(l2_mib * 2**20),
        "bandwidth_gb_s": bandwidth,
        "warp_size": warp_size,
    }


@functools.lru_cache(maxsize=512)
def _words(name: str) -> frozenset[str]:
    text = re.sub(r"mobile|max-q", "laptop", name.lower())
    text = re.sub(_BRANDS, " ", text)
    text = re.sub(r"(?<=\d)(ti|super|laptop|ada|pcie|sxm|nvl|d\b)", r" \1", text)
    return frozenset(re.findall(r"[a-z0-9]+", re.sub(r"(?<=\d)\s+gb", "gb", text)))
