"""Learning the problem from one call of the factory, before anything is compiled."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..arrays import Layout, arrays_in, layout_of
from ..backends import Kernel
from ..measure.provenance import toolchain_of
from ..options import Options, check_shape
from ..space import Candidates, Config, Space
from ..store import Problem, shape_of_arrays
from ..targets import Target
from ..values import digest, fields_of, is_number, normalise, normalise_fields, to_json

# NumPy promises no more, so a finer class would differ between runs of one script.
_ALIGNMENT_CLASS = 16


def problem_of(
    config: Any, kernels: Sequence[Kernel], target: Target, options: Options, labels: dict[str, Any]
) -> Problem:
    arrays = problem_arrays(kernels)
    context = {
        "layout": [
            [a.dtype.name, list(a.shape), list(a.strides), a.alignment(_ALIGNMENT_CLASS)]
            for a in arrays
        ],
        "contract": options.contract,
        "toolchain": toolchain_of(kernels),
        "source": digest([kernel.identity()["source"] for kernel in kernels]),
    }
    shape = check_shape(options.shape)
    if options.shape is None:
        shape = shape_of(arrays, _scalars(kernels, normalise_fields(config))) | labels
    return Problem(options.name or name_of(kernels), target, shape, context)


def as_config(baseline: Any, candidates: Candidates, space: Space | list[Any]) -> Any:
    """The baseline as the kind of object that the factory expects."""
    if (own := candidates.own(baseline)) is not None:
        return own
    if not isinstance(space, Space):
        is_record = dataclasses.is_dataclass(space[0]) or hasattr(space[0], "_fields")
        return type(space[0])(**baseline) if is_record and isinstance(baseline, dict) else baseline
    config = Config(fields_of(baseline))
    wanted = {
        name
        for name, p in space.definition.product.parameters.items()
        if p.parent is None
        or (p.parent in config and to_json(normalise(config[p.parent])) in p.parent_values)
    }
    if set(config) != wanted:
        raise ValueError(f"baseline must set exactly {', '.join(sorted(wanted))}, not {baseline!r}")
    return config


def name_of(kernels: Iterable[Kernel]) -> str:
    return "+".join(kernel.name for kernel in kernels)


def problem_arrays(kernels: Sequence[Kernel]) -> list[Layout]:
    """Workspace is left out, because its size may depend on the config."""
    workspace = {layout_of(a) for k in kernels for a in (*k.scratch, *k.zeroed)}
    results = [layout_of(a) for k in kernels for a in (*k.outputs, *k.inouts)]
    given = [layout_of(a) for kernel in kernels for a in arrays_in(kernel.args)]
    return list(dict.fromkeys([a for a in given if a in results or a not in workspace] + results))


def _scalars(kernels: Sequence[Kernel], config: Mapping[str, Any]) -> dict[str, Any]:
    """Whole numbers among the arguments, apart from those that the config put there."""
    args = [normalise(a) if is_number(a) else None for k in kernels for a in k.args]
    return {
        f"arg{position}": value
        for position, value in enumerate(args)
        if isinstance(value, int) and value not in config.values()
    }


def shape_of(arrays: list[Layout], scalars: dict[str, Any]) -> dict[str, Any]:
    shape = shape_of_arrays([array.shape for array in arrays], scalars)
    if arrays:
        shape["dtype"] = arrays[0].dtype.name
        shape["layout"] = "".join(array.order for array in arrays)
    return shape
