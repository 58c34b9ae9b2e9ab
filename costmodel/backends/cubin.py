"""Reads what a compiled GPU kernel (a cubin) needs, and checks that against a GPU's limits.

A cubin is an ELF file. pyelftools reads its sections and symbols, and this module decodes NVIDIA's
own records in the `.nv.info` sections.
"""

import functools
import io
import math
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..core.values import whole_number
from ..errors import SetupError, TrialFailure
from ..targets import Target

Extents = tuple[int, int, int]
# Records in .nv.info.
_REGISTERS, _STACK, _REQUIRED_THREADS, _LAUNCH_BOUND, _PARAMETER = 0x2F, 0x11, 0x10, 0x05, 0x17
_RESERVED_ON_SM_8X = 1024  # bytes of shared memory; for later GPUs the cubin counts them itself
_MOST_THREADS, _REGISTERS_PER_BLOCK = 1024, 65536
_LARGEST_GRID, _LARGEST_BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)


def as_extents(what: str, given: Any, least: int) -> Extents:
    """Validate a grid or block, and pad it with ones to three dimensions."""
    # Every tuned call runs this, so plain ints take a fast path.
    if type(given) is int and given >= least:
        return given, 1, 1
    if type(given) is tuple and 0 < len(given) < 4:
        x, y, z = (given + (1, 1))[:3]  # noqa: RUF005
        if type(x) is type(y) is type(z) is int and x >= least and y >= least and z >= least:
            return x, y, z
    extents = given if isinstance(given, Sequence) else (given,)
    if not 1 <= len(extents) <= 3:
        raise ValueError(f"{what} must have one to three dimensions, not {given!r}")
    x, y, z, *_ = *(whole_number(f"each {what} dimension", n, least=least) for n in extents), 1, 1
    return x, y, z


def require_gpu_arrays(kernel: str, devices: set[str]) -> None:
    if "cpu" in devices or not devices:
        raise SetupError(
            f"{kernel} runs on an NVIDIA GPU, so all of its arrays must be there; "
            "pass CuPy arrays or CUDA tensors"
        )


def architecture_of(target: Target) -> str:
    if not target.arch:
        raise SetupError(
            f"this kernel builds only for NVIDIA's GPUs, and {target.name} is none that is known"
        )
    return target.arch


def resources_of(cubin: bytes, symbol: str | None = None) -> dict[str, int]:
    """The registers, stack, threads and static shared memory that a kernel needs.

    `symbol` names the kernel, and may be left out if the cubin has only one.
    """
    sections = _sections(cubin)
    symbol = symbol or next(n[9:] for n in sections if n.startswith(".nv.info."))
    number = [entry.name for entry in sections[".symtab"].iter_symbols()].index(symbol)
    shared = sections.get(f".nv.shared.{symbol}")
    found = {"shared_bytes": shared.data_size if shared else 0}
    for kind, payload in _records(sections.get(".nv.info")):
        if kind in (_REGISTERS, _STACK):
            owner, amount = struct.unpack("<2I", payload)
            if owner == number:
                found["stack_bytes" if kind == _STACK else "registers"] = amount
    for kind, payload in _records(sections[f".nv.info.{symbol}"]):
        if kind in (_REQUIRED_THREADS, _LAUNCH_BOUND):
            name = "threads" if kind == _REQUIRED_THREADS else "launch_bound"
            found[name] = math.prod(struct.unpack("<3I", payload))
    return found


def without_debugging(cubin: bytes) -> bytes:
    """Its sections, less those that quote the source, and with it any hint that had no effect."""
    kept = (s for name, s in _sections(cubin).items() if not re.search("debug|strtab", name))
    return b"".join(f"{one.name} {one.data_size} ".encode() + one.data() for one in kept)


@functools.lru_cache(maxsize=256)
def parameter_sizes(cubin: bytes, symbol: str) -> list[int]:
    records = _records(_sections(cubin)[f".nv.info.{symbol}"])
    described = (struct.unpack("<IHHI", data) for kind, data in records if kind == _PARAMETER)
    return [bits >> 18 for _, _, _, bits in sorted(described)]


def refuse_if_too_large(
    needs: dict[str, int], target: Target, grid: Extents = (1, 1, 1), block: Extents = (1, 1, 1)
) -> None:
    """Raise a `compile_error` if a launch exceeds one of the GPU's limits.

    `needs["shared_bytes"]` must include both static and dynamic shared memory.
    """
    threads = needs.get("threads", 1)
    if threads > (bound := needs.get("launch_bound", threads)):
        message = f"its block has {threads:,} threads, and its __launch_bounds__ allow {bound:,}"
        raise TrialFailure("compile_error", message)
    reserved = _RESERVED_ON_SM_8X * ((target.compute_capability or [0])[0] == 8)
    most_shared = (target.shared_bytes or math.inf) - reserved
    limits = [
        ("threads", threads, _MOST_THREADS),
        ("registers", needs.get("registers", 0) * threads, _REGISTERS_PER_BLOCK),
        ("bytes of shared memory", needs["shared_bytes"], most_shared),
    ]
    for axis, name in enumerate("xyz"):
        limits.append((f"blocks along {name}", grid[axis], _LARGEST_GRID[axis]))
        limits.append((f"threads along {name}", block[axis], _LARGEST_BLOCK[axis]))
    for what, needed, limit in limits:
        if needed > limit:
            message = f"it needs {needed:,} {what}, and {target.name} allows {limit:,}"
            raise TrialFailure("compile_error", message)


def excess(needs: Iterable[dict[str, int]], target: Target) -> TrialFailure | None:
    """Why kernels with these needs do not fit the GPU, or None if they do."""
    try:
        for one in filter(None, needs):
            refuse_if_too_large(one, target)
    except TrialFailure as failure:
        return failure
    return None


def _sections(cubin: bytes) -> dict[str, Any]:
    # Importing it takes about 30 ms, so it is put off until there is a cubin to read.
    from elftools.elf.elffile import ELFFile

    return {section.name: section for section in ELFFile(io.BytesIO(cubin)).iter_sections()}


def _records(section: Any) -> Iterator[tuple[int, bytes]]:
    """The kind and payload of each record in an `.nv.info` section, which may be None."""
    content, position = section.data() if section else b"", 0
    while position < len(content):
        form, kind, size = struct.unpack_from("<BBH", content, position)
        size *= form == 4  # only form 4 has a payload; in the others this field is the value
        yield kind, content[position + 4 : position + 4 + size]
        position += 4 + size
