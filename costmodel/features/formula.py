"""A formula for a kernel's time on a GPU, from the resources that its blocks use."""

from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass

import numpy as np

from .usage import MOST_THREADS, ResourceUsage

_SCHEDULERS = 4  # of a core, each of which needs a warp
_MOST_RESIDENT = 32  # blocks
_SECTOR_BYTES = 32  # the least that memory moves
_LIMITS = {"matrix": "matrix units", "operands": "shared memory", "issue": "arithmetic"}
_LIMITS |= {"cache": "cache", "waiting": "latency", "memory": "memory", "launch": "launch"}
_LIMITS |= {"spills": "spills"}


@dataclass(frozen=True)
class Costs:
    """The formula's constants. Training starts from these values, and model files name them."""

    launch_s: float = 2e-6
    block_s: float = 3e-8
    first_load_s: float = 5e-7  # of waiting, in a block
    step_load_s: float = 4e-7  # and in a step whose loads are not made ahead
    barrier_s: float = 1e-8  # for each warp, in each step
    matrix: float = 1.3  # times the peak rate's time
    dated_matrix: float = 0.5  # on top of that
    other: float = 1.5
    operand_byte_s: float = 5e-12
    cached_byte_s: float = 2e-11
    narrow_byte_s: float = 2e-11
    spilt_byte_s: float = 1e-11
    run_s: float = 3e-10
    operation_s: float = 2e-9  # for each warp
    stream: float = 1.1  # times the peak bandwidth's time
    # On top of that, memory is slower for short runs, for few loads at once, and as a grid drains.
    run_gap_bytes: float = 8  # as which the start of a run counts
    starved_s: float = 1e-7  # of loads on their way, at which that time doubles (Little's law)
    drain: float = 0.05  # of one round of resident blocks
    reload: float = 0.5
    masked: float = 0.3  # the share of a load's cost that padding has too
    base_registers: float = 32
    passing_registers: float = 1
    address_registers: float = 2  # for each of those, in a narrow load
    operand_registers: float = 0.3
    hiding_warps: float = 4  # at which half of the time is spent in stalls
    idle_schedulers: float = 0.5  # the power with which they slow the work
    overlap: float = 2  # the norm by which times add up: 1 is their sum, and infinity the longest
    memory_overlap: float = 3  # the same, for the memory's time beside the cores'

    @classmethod
    def stored(cls, named: Mapping[str, float]) -> "Costs":
        """Those that a model file lacks came after it, and must not change its formula."""
        costs = cls(**{**_absent(named["overlap"]), **named})
        if min(map(float, astuple(costs))) < 0 or not costs.overlap * costs.memory_overlap:
            raise ValueError("its formula has a cost that is out of range")
        return costs

    def to_store(self) -> dict[str, float]:
        """Those of an older model file stay as they were, so that its release can still read it."""
        absent = _absent(self.overlap).items()
        return {name: cost for name, cost in asdict(self).items() if (name, cost) not in absent}


def _absent(overlap: float) -> dict[str, float]:
    later = dict.fromkeys(["barrier_s", "run_gap_bytes", "starved_s", "drain"], 0.0)
    return later | {"memory_overlap": overlap}


@dataclass(frozen=True)
class Estimate:
    """The formula's result for each config. The parts overlap, so their sum is not the time."""

    seconds: np.ndarray
    parts: dict[str, np.ndarray]
    spilling_s: np.ndarray  # of the part "issue"
    registers: np.ndarray  # that a thread would like
    allotted_registers: np.ndarray
    stack_bytes: np.ndarray
    resident: np.ndarray  # blocks that fit on a core
    running: np.ndarray  # blocks at once on the whole GPU
    active_warps: np.ndarray
    fits: np.ndarray


def estimate(d: ResourceUsage, c: Costs) -> Estimate:
    def together(*times: np.ndarray, overlap: float = c.overlap) -> np.ndarray:
        return sum(time**overlap for time in times) ** (1 / overlap)

    registers = c.base_registers + d.held_registers + c.operand_registers * d.operand_registers
    registers += d.passing_registers * (c.passing_registers + c.address_registers * d.narrow_share)
    allotted = np.where(np.isnan(d.registers), np.minimum(registers, d.most_registers), d.registers)
    spilt = 4 * np.maximum(registers - d.most_registers, 0)
    stack = np.where(np.isnan(d.stack_bytes), spilt, d.stack_bytes)
    room = np.minimum(d.register_room / allotted, d.thread_room)
    room = np.minimum(room / d.threads, d.shared_room / (d.shared_bytes + d.reserved_bytes).clip(1))
    resident = np.floor(np.minimum(room, 1 / d.tensor_share.clip(1e-3))).clip(1, _MOST_RESIDENT)
    at_once = np.minimum(resident, d.turns)
    warps = at_once * d.warps

    spilling = stack * d.threads * np.maximum(d.steps, 1) * c.spilt_byte_s
    issue = d.other_s * c.other + d.narrow_bytes * c.narrow_byte_s + spilling
    traffic = (d.loaded_bytes + d.stored_bytes) * c.cached_byte_s + d.runs * c.run_s
    waits = c.first_load_s + d.steps * c.step_load_s / (1 + d.steps_ahead) ** 2
    waits += d.steps * d.warps * c.barrier_s
    running = np.minimum(d.blocks, resident * d.cores)
    streaming = c.stream + c.run_gap_bytes / d.load_run_bytes.clip(_SECTOR_BYTES)
    streaming += c.starved_s / (running * d.in_flight_s).clip(2e-8) + c.drain * running / d.blocks
    parts = {
        "matrix": d.turns * d.matrix_s * (c.matrix + c.dated_matrix * d.is_dated),
        "operands": d.turns * d.operand_bytes * c.operand_byte_s,
        "issue": d.turns * (issue + d.operations * d.warps * c.operation_s),
        "cache": d.turns * traffic * (d.fill + (1 - d.fill) * c.masked),
        "waiting": d.turns * waits / at_once,
        "memory": streaming * d.array_s + c.reload * d.reload_s,
        "launch": c.launch_s * d.launches + d.extra_s,
    }
    stalls = (1 + c.hiding_warps / warps) * np.maximum(1, _SCHEDULERS / warps) ** c.idle_schedulers
    work = stalls * together(parts["matrix"], parts["operands"], parts["issue"])
    busy = work + d.turns * c.block_s + parts["waiting"]
    busy = together(busy, parts["cache"])
    seconds = parts["launch"] + together(busy, parts["memory"], overlap=c.memory_overlap)
    fits = (d.shared_bytes <= d.shared_room) & (d.threads <= MOST_THREADS)
    of_thread = registers, allotted, stack
    return Estimate(seconds, parts, d.turns * spilling, *of_thread, resident, running, warps, fits)


def limits_of(d: ResourceUsage) -> np.ndarray:
    """In words, what takes the most time in each config.

    It goes by the hardware's own rates. Fitted costs trade time between parts that grow together.
    """
    found = estimate(d, Costs(cached_byte_s=1e-11, run_s=1e-10))  # 64 bytes in a core's cycle
    parts = found.parts | {"spills": found.spilling_s}
    parts["issue"] = parts["issue"] - found.spilling_s
    parts["launch"] = parts["launch"] - d.extra_s  # other kernels' traffic is not this one's limit
    words = np.array([_LIMITS[name] for name in parts], object)[np.argmax([*parts.values()], 0)]
    return np.where((words == _LIMITS["matrix"]) & ~d.is_tensor, _LIMITS["issue"], words)
