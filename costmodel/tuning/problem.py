"""Learning the problem from one call of the factory, before anything is compiled."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..backends import Kernel
from ..backends.naming import name_of, names_for, problem_arrays, shape_for
from ..core.labels import Labelled, labelled
from ..core.values import digest, fields_of, normalise, normalise_fields, to_json
from ..measure.provenance import toolchain_of
from ..options import Options, check_shape
from ..space import Candidates, Config, Space
from ..store import Problem, StoreAccess
from ..targets import Target

# NumPy promises no more, so a finer class would differ between runs of one script.
_ALIGNMENT_CLASS = 16


def problem_of(
    config: Any,
    kernels: Sequence[Kernel],
    target: Target,
    options: Options,
    labels: dict[str, Any],
    store: StoreAccess,
) -> Problem:
    context = {
        "layout": [
            [a.dtype.name, list(a.shape), list(a.strides), a.alignment(_ALIGNMENT_CLASS)]
            for a in problem_arrays(kernels)
        ],
        "contract": options.contract,
        "toolchain": toolchain_of(kernels),
        "source": digest([kernel.identity()["source"] for kernel in kernels]),
    }
    name = options.name or name_of(kernels)
    shape = shape_in(config, kernels, options, labels, store)
    return Problem(name, target, shape, context | labels_of(shape))


def shape_in(
    config: Any,
    kernels: Sequence[Kernel],
    options: Options,
    labels: dict[str, Any],
    store: StoreAccess,
) -> dict[str, Any]:
    """The caller's shape, or else one that is read from the kernels' arguments."""
    if options.shape is not None:
        return check_shape(options.shape)
    shape = shape_for(kernels, normalise_fields(config)) | labels
    return labelled(shape, names_for(shape, kernels, options.name or name_of(kernels), store))


def labels_of(shape: dict[str, Any]) -> dict[str, Any]:
    """What a problem's context keeps of a shape whose entries have names."""
    return {"labels": shape.names} if isinstance(shape, Labelled) and shape.names else {}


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
