"""Learning the problem from one call of the factory, before anything is compiled."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..arrays import Layout, arrays_in, layout_of
from ..backends import Kernel, as_kernels
from ..errors import SetupError, TrialFailure, TuningError, explain
from ..features import tiling
from ..features.shapes import shape_of_arrays
from ..measure.contract import Contract
from ..measure.job import Job, make_job
from ..space import Candidates, Config, Space
from ..store import Problem
from ..targets import Target
from ..values import digest, fields_of, is_number, normalise, normalise_fields, to_json
from .result import Trial

Factory = Callable[[Any], Any]
# NumPy promises no more, so a finer class would differ between runs of one script.
_ALIGNMENT_CLASS = 16


def call_factory(factory: Factory, config: Any, contract: Contract) -> Job:
    try:
        made = factory(config)
    except SetupError:
        raise
    except Exception as error:
        raise TrialFailure("compile_error", f"the factory raised {explain(error)}") from error
    kernels = as_kernels(made)
    refuse_fast_math(kernels, contract)
    return make_job(
        kernels, None if contract.isolate else lambda: call_factory(factory, config, contract)
    )


def refuse_fast_math(kernels: Iterable[Kernel], contract: Contract) -> None:
    for kernel in kernels if not contract.fast_math else ():
        if options := kernel.fast_math():
            raise ValueError(
                f"{kernel.name} is built with {options[0]}, which lets the compiler change "
                "results; pass fast_math=True to allow it"
            )


def probe(factory: Factory, configs: Iterable[Any], contract: Contract) -> tuple[Any, Job]:
    """The first config that the factory accepts, and its job."""
    trials, first_cause = [], None
    for config in configs:
        try:
            return config, call_factory(factory, config, contract)
        except TrialFailure as failure:
            first_cause = first_cause or failure.__cause__
            trials.append(Trial(config, failure.status, error=failure.message))
    message = f"no config could be made of the {len(trials)} tried: {trials[0].error}"
    raise TuningError(message, trials) from first_cause


def toolchain_of(kernels: Iterable[Kernel]) -> dict[str, str]:
    return {tool: version for kernel in kernels for tool, version in kernel.toolchain().items()}


def problem_of(
    config: Any, job: Job, name: str | None, shape: dict[str, Any] | None, contract: Contract
) -> Problem:
    arrays = problem_arrays(job.kernels)
    context = {
        "layout": [
            [a.dtype.name, list(a.shape), list(a.strides), a.alignment(_ALIGNMENT_CLASS)]
            for a in arrays
        ],
        "contract": contract.as_data(),
        "toolchain": toolchain_of(job.kernels),
        "source": digest([identity["source"] for identity in job.identities]),
    }
    return Problem(
        name or name_of(job.kernels),
        Target.detect(job.plan.device),
        shape_of(arrays, _scalars(job, normalise_fields(config))) if shape is None else shape,
        context,
    )


def tiles_from_grid(config: Any, job: Job, problem: Problem) -> dict[str, str]:
    grid = [blocks for identity in job.identities for blocks in identity.get("grid", ())]
    return tiling.from_grid(normalise_fields(config), problem.shape, grid)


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
        for name, p in space._product.parameters.items()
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


def _scalars(job: Job, config: Mapping[str, Any]) -> dict[str, Any]:
    """Whole numbers among the arguments, apart from those that the config put there."""
    args = [normalise(a) if is_number(a) else None for k in job.kernels for a in k.args]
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
