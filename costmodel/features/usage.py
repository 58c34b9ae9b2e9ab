"""What a block asks of a GPU, from its structure. No figure here is learned."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from ..structure import Structure
from ..structure.entries import AMOUNTS
from ..targets import Machine

MOST_THREADS = 1024
RESERVED_BYTES = 1024  # of shared memory. Binaries for sm_90 and later count them as their own.
_MOST_REGISTERS = 255  # of a thread, where a core has 256 KiB of them
_WORD = 4
_SMALLEST_PRODUCT = 16 * 8  # that a warp can make
_GROUP_ROWS, _GROUP_WARPS = 64, 4  # from which warps of an H100 or B200 multiply together
# For a compiler that chooses its own threads and stages, as cuTile's does.
_EASY_REGISTERS, _USUAL_STAGES, _MOST_STAGES = 128, 4, 6
_LOADING_WARPS = 4  # that a compiler may add to those that compute, to copy tiles in bulk
_ALIGNED_BYTES = 16
_FULL_RATE_ROWS = 128  # of a product in tensor memory
_AVERAGED = ["likely_steps", *(f"once_{name}" for name in AMOUNTS)]  # over idle blocks too
# What the blocks of a cluster divide among themselves.
_DIVIDED = [
    f"{when}_{name}" for when in ("once", "step") for name in AMOUNTS if name != "operations"
]
_DIVIDED += ["live_bytes", "staged_bytes", "aligned_bytes", "resident_bytes", "accumulator_bytes"]

# By name, what the compiler allots to a block, with an array for each, as in a `Structure`.
Resources = dict[str, np.ndarray]
RESOURCES = ("threads", "shared_bytes", "registers", "stack_bytes")


@dataclass(frozen=True)
class ResourceUsage:
    """What one block uses over all of its steps. Each array has a value for each config."""

    blocks: np.ndarray
    turns: np.ndarray  # blocks on the busiest core
    threads: np.ndarray
    warps: np.ndarray  # that compute; others may only load
    stages: np.ndarray
    steps: np.ndarray
    fill: np.ndarray
    matrix_rows: np.ndarray
    matrix_columns: np.ndarray
    is_tensor: np.ndarray  # whether its products run on the matrix units
    is_grouped: np.ndarray  # and there on operands that stay in shared memory
    is_dated: np.ndarray  # or with instructions that a newer GPU runs more slowly
    ahead_share: np.ndarray  # of a step's operands, which can be loaded before their step
    steps_ahead: np.ndarray
    narrow_share: np.ndarray  # of its loads, which move one element at a time
    shared_bytes: np.ndarray
    reserved_bytes: np.ndarray  # of shared memory, that a block takes besides
    held_registers: np.ndarray  # of a thread
    passing_registers: np.ndarray  # for operands on their way to shared memory
    operand_registers: np.ndarray
    most_registers: np.ndarray
    registers: np.ndarray  # this and the next are the compiler's; NaN leaves them to the formula
    stack_bytes: np.ndarray
    tensor_share: np.ndarray  # of a core's tensor memory
    matrix_flops: np.ndarray
    matrix_s: np.ndarray  # at the peak rate of one core
    other_s: np.ndarray
    operand_bytes: np.ndarray  # read from shared memory
    loaded_bytes: np.ndarray
    stored_bytes: np.ndarray
    touched_bytes: np.ndarray  # of the arrays, by the whole grid
    narrow_bytes: np.ndarray
    runs: np.ndarray
    load_run_bytes: np.ndarray  # infinite if they are not known
    in_flight_s: np.ndarray  # of the memory's bandwidth, that its loads have on their way at once
    operations: np.ndarray
    array_s: np.ndarray  # for the whole grid to stream its arrays once, if the L2 cannot hold them
    reload_s: np.ndarray  # and to fetch again what its blocks do not share
    extra_s: np.ndarray  # for the other launches' traffic
    launches: np.ndarray
    # Of the machine, so that usage on several can be joined.
    cores: np.ndarray
    shared_room: np.ndarray
    register_room: np.ndarray
    thread_room: np.ndarray


def usage_of(
    structure: Structure, machine: Machine, resources: Resources | None = None
) -> ResourceUsage:
    """Rules of thumb stand in for the compiler's `resources` where those are NaN or not given.

    If the kernel's code was not read, each block is taken to move its share of the arrays.
    """
    s, unknown = _of_one_block(structure, machine), np.full(len(structure["blocks"]), np.nan)
    built = SimpleNamespace(**resources or dict.fromkeys(RESOURCES, unknown))
    is_cutile, is_built = np.isnan(structure["stages"]), ~np.isnan(built.shared_bytes)
    is_read, steps, blocks = ~np.isnan(structure["likely_steps"]), s.likely_steps, s.blocks.clip(1)

    def total(name: str) -> np.ndarray:
        return getattr(s, f"once_{name}") + steps * getattr(s, f"step_{name}")

    # Copies in bulk need no addresses, and cuTile's own need only 16 aligned bytes.
    is_wide_copy = s.load_alignment * np.maximum(s.matrix_item_bytes, 2) >= _ALIGNED_BYTES
    is_wide_copy &= is_built & (is_cutile | (s.bulk_load_bytes > 0))
    aligned_bytes = np.where(is_wide_copy, s.staged_bytes, s.aligned_bytes)
    is_bulk = is_wide_copy & (s.loop_bulk_bytes > 0) & machine.has_clusters

    held = np.maximum(s.live_bytes - s.staged_bytes - s.resident_bytes, 0) / _WORD
    threads = np.where(s.threads > 0, s.threads, np.where(held > 128 * _EASY_REGISTERS, 256, 128))
    threads = np.where(is_built, built.threads, threads)
    warps = np.where(s.warps > 0, s.warps, threads / machine.warp_size)
    has_loaders = np.where(is_cutile, is_bulk, threads > warps * machine.warp_size)
    warps = np.where(
        has_loaders & (threads > _LOADING_WARPS * machine.warp_size),
        threads / machine.warp_size - _LOADING_WARPS,
        warps,
    )
    room = np.where(is_built, built.shared_bytes, machine.shared_bytes) - s.resident_bytes
    fitting = room / np.maximum(s.staged_bytes, 1)
    fitting = np.where(
        is_built, fitting.round().clip(1, _MOST_STAGES), np.floor(fitting).clip(1, _USUAL_STAGES)
    )
    stages = np.where(is_cutile, fitting, s.stages)
    area = np.maximum(s.matrix_rows * s.matrix_columns, 1)

    is_wide = s.matrix_item_bytes >= _WORD
    # AMD's matrix units without TF32 multiply float32 exactly, whichever is asked for.
    is_exact_enough = not machine.generation and machine.architecture != "gfx942"
    is_tensor = (s.matrix_products > 0) & ((s.matrix_is_exact == 0) | is_exact_enough)
    is_tensor &= ~is_wide | (machine.tf32_flops > machine.flops)
    can_group = is_tensor & (9 <= machine.generation < 12)
    is_grouped = can_group & (s.matrix_rows >= _GROUP_ROWS) & (warps % _GROUP_WARPS == 0)
    is_in_tensor_memory = is_grouped & (machine.tensor_bytes > 0)
    sums = is_in_tensor_memory * np.maximum(s.accumulator_bytes, area * _WORD)
    held = np.maximum(held - sums / _WORD, 0)
    rate = np.where(is_tensor, _matrix_rate(s, machine), machine.flops) / machine.cores
    idle = np.maximum(1, warps * _SMALLEST_PRODUCT / area)
    idle = np.where(
        is_in_tensor_memory, np.maximum(1, _FULL_RATE_ROWS / s.matrix_rows.clip(1)), idle
    )
    readers = np.where(is_grouped, warps / 8, warps) * np.where(is_tensor, 1, 16)
    # The two blocks of a pair each read half of the right operand, and share it.
    readers = np.where(is_in_tensor_memory, 1 / np.minimum(s.cluster_blocks, 2), readers)

    # AMD's compiler loads one step ahead, through registers.
    is_pipelined = (stages > 1) & (steps > 0) & (machine.copies_ahead or not machine.generation)
    ahead, staged = aligned_bytes * is_pipelined, np.maximum(s.staged_bytes, 1)
    lead = np.minimum(stages - 1, np.maximum(steps - 1, 0)).clip(0)
    lead = lead if machine.copies_ahead else lead / np.maximum(stages - 1, 1)
    steps_ahead = ahead / staged * lead
    shared = s.staged_bytes + ahead * np.maximum(stages - 2 + is_grouped, 0) + s.resident_bytes
    is_aligned = (s.load_alignment == 16) | is_wide_copy | ~is_read
    narrow = 1 - np.where(s.staged_bytes > 0, aligned_bytes / staged, is_aligned)

    loaded = np.where(is_read, total("loaded_bytes"), s.array_bytes / blocks)
    stored, fill = total("stored_bytes"), np.where(is_read, s.fill.clip(1e-3), 1)
    per_byte_s = (s.array_bytes > machine.l2_bytes) / machine.bytes_per_s
    fetched = blocks * (loaded / s.reuse.clip(1) + stored) * fill
    # A kernel that gathers, as from a few of many experts, leaves most of its arrays alone.
    touched = np.minimum(s.array_bytes, fetched / fill)
    fragment = 2 * np.sqrt(area / warps) * s.matrix_depth * s.matrix_item_bytes / _WORD
    registers, workers = machine.register_bytes / _WORD, warps * machine.warp_size
    most = np.minimum(_MOST_REGISTERS * registers / 2**16, registers / workers)
    return ResourceUsage(
        blocks=blocks,
        turns=np.ceil(blocks / machine.cores),
        threads=threads,
        warps=warps,
        stages=stages,
        steps=steps,
        fill=fill,
        matrix_rows=s.matrix_rows + 0 * structure["matrix_rows"],  # NaN if it has no product
        matrix_columns=s.matrix_columns + 0 * structure["matrix_rows"],
        is_tensor=is_tensor,
        is_grouped=is_grouped,
        is_dated=can_group & ~is_grouped,
        ahead_share=ahead / staged,
        steps_ahead=steps_ahead,
        narrow_share=narrow,
        shared_bytes=np.where(
            is_built, built.shared_bytes, np.maximum(shared, s.shared_bytes * ~is_read)
        ),
        reserved_bytes=RESERVED_BYTES * ~(is_built & machine.has_clusters),
        held_registers=held / workers,
        passing_registers=(s.staged_bytes - ahead * machine.copies_ahead) / _WORD / workers,
        operand_registers=np.where(is_grouped, 0, fragment / machine.warp_size),
        most_registers=np.where(s.register_limit > 0, np.minimum(most, s.register_limit), most),
        registers=built.registers,
        stack_bytes=built.stack_bytes,
        tensor_share=sums / (machine.tensor_bytes or 1),
        matrix_flops=total("matrix_flops"),
        matrix_s=total("matrix_flops") / rate * idle,
        other_s=total("other_flops") * machine.cores / machine.flops,
        operand_bytes=total("matrix_flops") * np.sqrt(readers / area) * s.matrix_item_bytes,
        loaded_bytes=loaded,
        stored_bytes=stored,
        touched_bytes=touched,
        narrow_bytes=loaded * narrow + stored * (s.store_alignment < 16),
        runs=total("runs") + total("atomics") / 8,
        load_run_bytes=np.where(s.load_run_bytes > 0, s.load_run_bytes, np.inf),
        in_flight_s=loaded / steps.clip(1) * (1 + steps_ahead) / machine.bytes_per_s,
        operations=total("operations"),
        array_s=touched * per_byte_s,
        reload_s=np.maximum(fetched - s.array_bytes, 0) * per_byte_s,
        extra_s=s.extra_bytes / machine.bytes_per_s,
        launches=s.launches.clip(1),
        cores=np.full(len(blocks), machine.cores),
        shared_room=np.full(len(blocks), machine.shared_bytes),
        register_room=np.full(len(blocks), registers),
        thread_room=np.full(len(blocks), machine.threads),
    )


def _of_one_block(structure: Structure, machine: Machine) -> SimpleNamespace:
    """The entries for a block that has work, with 0 for NaN.

    In a cluster, the code describes all of its blocks together.
    """
    s = {name: np.where(np.isnan(values), 0, values) for name, values in structure.items()}
    working = (1 - s["idle_share"]).clip(1e-3)
    s |= {name: s[name] / working for name in _AVERAGED} | {"blocks": s["blocks"] * working}
    share = s["cluster_blocks"] = s["cluster_blocks"].clip(1) ** machine.has_clusters
    if (share > 1).any():
        s |= {name: s[name] / share for name in _DIVIDED} | {"blocks": s["blocks"] * share}
        is_tall = s["matrix_rows"] >= s["matrix_columns"]
        longer = 2 ** np.ceil(np.log2(share) / 2)
        s["matrix_rows"] = s["matrix_rows"] / np.where(is_tall, longer, share / longer)
        s["matrix_columns"] = s["matrix_columns"] / np.where(is_tall, share / longer, longer)
    return SimpleNamespace(**s)


def _matrix_rate(s: SimpleNamespace, machine: Machine) -> np.ndarray:
    bits = np.where(s.matrix_item_bits > 0, s.matrix_item_bits, 8 * s.matrix_item_bytes)
    kinds = [bits >= 32, (bits == 8) & (s.matrix_is_integer > 0), bits == 8, bits == 4]
    rates = [machine.tf32_flops, machine.int8_flops, machine.float8_flops, machine.float4_flops]
    return np.select(kinds, rates, machine.matrix_flops)
