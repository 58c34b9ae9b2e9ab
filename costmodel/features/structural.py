"""Features that mean the same in any kernel on any GPU. Model files hold their names."""

import numpy as np

from ..structure import Structure
from ..targets import Machine
from .formula import Estimate
from .plain import Features
from .usage import ResourceUsage

# With these a score can only rise, and with those the chance of a failure.
TRENDS = {"fill": 1, "step_fill": 1, "wave_fill": 1, "stack_bytes": -1, "spills_share": -1}
FAILURE_TRENDS = {
    **dict.fromkeys(["shared_use", "threads", "register_use"], 1),
    **dict.fromkeys(["is_amd", "has_no_stages"], 0),
}
_AS_THEY_ARE = (
    *("load_alignment", "store_alignment", "load_run_bytes"),
    *("least_run_bytes", "store_run_bytes", "reuse", "fill", "step_fill", "row_threads"),
    *("matrix_item_bytes", "matrix_depth"),
)


def structural_features(
    structure: Structure, machine: Machine, d: ResourceUsage, estimate: Estimate
) -> Features:
    rows, columns = d.matrix_rows, d.matrix_columns
    waves, looped = d.blocks / machine.cores, np.where(d.steps > 0, 1, np.nan)
    divided = np.fmax(structure["cluster_blocks"], 1) ** machine.has_clusters
    loaded = np.where(d.steps > 0, structure["step_loaded_bytes"] / divided, d.loaded_bytes)
    workers = d.warps * machine.warp_size
    features = {
        **{name: structure[name] for name in _AS_THEY_ARE},
        **{f"{name}_share": part / estimate.seconds for name, part in estimate.parts.items()},
        "spills_share": estimate.spilling_s / estimate.seconds,
        "stack_bytes": estimate.stack_bytes,
        "matrix_rows": rows,
        "matrix_columns": columns,
        "threads": workers,
        "warps": d.warps,
        "steps": d.steps + 0 * structure["likely_steps"],
        "stages": d.stages * looped,
        "has_no_stages": d.stages == 0,
        "stages_per_step": d.stages / (d.steps * looped),
        "steps_ahead": d.steps_ahead,
        "ahead_share": d.ahead_share,
        "narrow_share": d.narrow_share,
        "held_registers": d.held_registers,
        "passing_registers": d.passing_registers,
        "operand_registers": d.operand_registers,
        "register_use": estimate.registers / d.most_registers,
        "shared_use": d.shared_bytes / machine.shared_bytes,
        "staged_use": structure["staged_bytes"] / divided / machine.shared_bytes,
        "stored_use": structure["once_stored_bytes"] / divided * looped / machine.shared_bytes,
        "l2_use": structure["array_bytes"] / machine.l2_bytes,
        "resident": estimate.resident,
        "active_warps": estimate.active_warps,
        "waves": waves,
        "wave_fill": waves / d.turns,
        "rounds": waves / estimate.resident,
        "depth_bytes": structure["matrix_depth"] * structure["matrix_item_bytes"],
        "area": rows * columns,
        "area_per_warp": rows * columns / d.warps,
        "rows_per_warp": rows / d.warps,
        "aspect": rows / columns.clip(1),
        "is_tensor": d.is_tensor,
        "is_grouped": d.is_grouped,
        "loaded_per_thread": loaded / workers,
        "stored_per_thread": d.stored_bytes / workers,
        **_of_traffic(structure, machine, d, estimate, loaded),
        "generation": np.full(len(rows), machine.generation),
        "is_amd": np.full(len(rows), not machine.generation),
    }
    return {name: values.astype(np.float32) for name, values in features.items()}


def _of_traffic(
    structure: Structure, machine: Machine, d: ResourceUsage, estimate: Estimate, loaded: np.ndarray
) -> Features:
    """What decides a kernel that waits for memory, or that works on its operands as they come."""
    running, workers = estimate.running, d.warps * machine.warp_size
    return {
        # Little's law: full bandwidth needs about a microsecond of it on its way.
        "in_flight": running * loaded * (1 + d.steps_ahead) / (machine.bytes_per_s * 1e-6),
        "streaming_share": d.touched_bytes / machine.bytes_per_s / estimate.seconds,
        "other_share": d.turns * d.other_s / estimate.seconds,
        "other_per_thread": structure["step_other_flops"] / workers,
        "atomics_per_thread": (structure["once_atomics"] + structure["step_atomics"]) / workers,
        "computed_use": structure["ahead_input_bytes"] / machine.shared_bytes,
        "is_dated": d.is_dated,
    }
