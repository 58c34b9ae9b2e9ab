"""A listed GPU as a program would meet it: under its driver's name, and with its memory."""

import re

from . import catalogue
from .target import Target, as_target

# The commonest board of each model, and its GiB.
_BOARDS = {
    "V100": ("Tesla V100-SXM2-32GB", 32),
    "T4": ("Tesla T4", 16),
    "A100": ("NVIDIA A100-SXM4-40GB", 40),
    "A100 80GB": ("NVIDIA A100-SXM4-80GB", 80),
    "A100 80GB PCIe": ("NVIDIA A100 80GB PCIe", 80),
    "A800 80GB": ("NVIDIA A800-SXM4-80GB", 80),
    "A40": ("NVIDIA A40", 48),
    "A4000": ("NVIDIA RTX A4000", 16),
    "A5000": ("NVIDIA RTX A5000", 24),
    "A6000": ("NVIDIA RTX A6000", 48),
    "NVIDIA L20": ("NVIDIA L20", 48),
    "L40": ("NVIDIA L40", 48),
    "L40S": ("NVIDIA L40S", 48),
    "RTX 6000 Ada": ("NVIDIA RTX 6000 Ada Generation", 48),
    "H100": ("NVIDIA H100 80GB HBM3", 80),
    "H100 PCIe": ("NVIDIA H100 PCIe", 80),
    "H100 NVL": ("NVIDIA H100 NVL", 94),
    "NVIDIA H800": ("NVIDIA H800", 80),
    "NVIDIA H20": ("NVIDIA H20", 96),
    "H200": ("NVIDIA H200", 140),
    "GH200": ("NVIDIA GH200 480GB", 96),
    "B200": ("NVIDIA B200", 180),
    "GB200": ("NVIDIA GB200", 186),
    "B300": ("NVIDIA B300 SXM6 AC", 268),
    "GB300": ("NVIDIA GB300", 278),
    "GB10": ("NVIDIA GB10", 120),
    "RTX 5090": ("NVIDIA GeForce RTX 5090", 32),
    "RTX PRO 6000": ("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", 96),
    "RTX PRO 6000 Server": ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 96),
    "RTX PRO 6000 Max-Q": ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 96),
    "MI210": ("AMD Instinct MI210", 64),
    "MI250X": ("AMD Instinct MI250X", 64),
    "MI300X": ("AMD Instinct MI300X", 192),
    "AMD Instinct MI325X": ("AMD Instinct MI325X", 256),
    "AMD Instinct MI350X": ("AMD Instinct MI350X", 288),
    "MI355X": ("AMD Instinct MI355X", 288),
}
_OTHERS_GIB = 24
# Words in a name that mean the commonest board, or that name an architecture.
_USUAL = re.compile(r"sxm\d?|hbm\w*|\d+gb|sm\w*|\d+[af]?|gfx\w+|[cr]dna\d")
_WITH_MAKER = re.compile(r"(NVIDIA|AMD|Tesla|Radeon|Intel\S*)[ _]")


def known_gpu(target: Target | str) -> Target:
    """The target, if enough is known of it to stand in for it and to compile for it."""
    found = as_target(target)
    if found.kind == "cpu" or not (found.compute_capability or catalogue.listed_as(found.name)):
        near = catalogue.nearest(found.name)
        advice = f"did you mean {near!r}?" if near else "name one such as 'H100' or 'sm_90'"
        raise ValueError(f"the target {found.name!r} is no GPU that costmodel knows; {advice}")
    return found


def driver_name(target: Target) -> str:
    """The name that the GPU's driver reports. One that begins with its maker is taken as that."""
    listed = catalogue.listed_as(target.name)
    if not listed or _WITH_MAKER.match(target.name):
        return target.name.replace("_", " ") if listed else target.name
    others = catalogue.words_of(target.name) - catalogue.words_of(listed)
    if not all(map(_USUAL.fullmatch, others)):  # another board of that chip, such as "H20-3e"
        listed = target.name
    if listed in _BOARDS or _WITH_MAKER.match(listed):
        return _BOARDS.get(listed, (listed, 0))[0]
    brand = "NVIDIA GeForce" if listed.startswith("RTX") else "NVIDIA"
    return f"{brand if target.compute_capability else 'AMD'} {listed}"


def memory_bytes(target: Target) -> int:
    return _BOARDS.get(catalogue.listed_as(target.name) or "", ("", _OTHERS_GIB))[1] << 30
