"""The structure of a factory's kernels for many configs. Nothing is built, and nothing runs."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import SetupError, TuningError, explain, warn
from ..interop.arrays import NOWHERE, arrays_in, outline_of
from ..structure import LaunchDescriptor, Structure, describe, details_of
from ..structure.reading import REFUSED, cause_of
from ..targets import Target
from .base import Kernel, as_kernels

_MOST_S, _BUDGET_SHARE = 1.0, 0.05  # for the calls of the factory in one extraction
_READING = 6  # times as long, for reading their code
_FEWEST = 20  # configs, however slow the factory is


def first_kernels(
    factory: Callable[[Any], Any], configs: Iterable[Any]
) -> tuple[Any, tuple[Kernel, ...]]:
    """The first config that the factory accepts, and what it makes of it."""
    if not callable(factory):
        raise TypeError(f"factory must be a function of the config, not {factory!r:.80}")
    errors = []
    for config in configs:
        try:
            made = factory(config)
        except SetupError:
            raise
        except Exception as error:
            errors.append(error)
        else:
            return config, as_kernels(made)
    cause = f"the factory raised {explain(errors[0])}"
    raise TuningError(f"no config could be made of the {len(errors)} tried: {cause}") from errors[0]


def target_of(kernels: Sequence[Kernel]) -> Target | None:
    """The device that has the kernels' arrays; None if those are only `ArraySpec`s."""
    devices = {outline_of(array).device for kernel in kernels for array in arrays_in(kernel.args)}
    return Target.detect(max(devices)) if devices and NOWHERE not in devices else None


def structure_extractor(
    factory: Callable[[Any], Any],
    kernels: Sequence[Kernel],
    target: Target,
    budget_s: float | None = None,
    on_refusal: Callable[[str], object] = lambda _: None,
) -> Callable[[Iterable[Any]], Structure] | None:
    """A function from configs to their structure; None if kernels like these have none.

    It warns once if a GPU kernel's code cannot be read. If that is because the compiler refuses
    every config, it tells `on_refusal` why instead, since a build would say so anyway.
    """
    most_s, causes = min(_MOST_S, _BUDGET_SHARE * (budget_s or math.inf)), list[str]()
    is_settled = target.kind == "cpu"

    def tell_why() -> None:
        if not causes or is_settled:
            return
        if causes[-1].startswith(REFUSED):
            on_refusal(causes[-1])
        else:
            rest = "so its configs are ranked by their parameters alone"
            warn(f"the code of {kernels[0].name} cannot be read, {rest}: {causes[-1]}")

    def extract(configs: Iterable[Any]) -> Structure:
        nonlocal is_settled
        structure = extract_structure(factory, target, configs, most_s, causes)
        if np.isnan(structure["likely_steps"]).all():
            tell_why()
        is_settled = True
        return structure

    if _is_readable(_descriptors(kernels, {}, causes), target):
        return extract
    tell_why()
    return None


def extract_structure(
    factory: Callable[[Any], Any],
    target: Target,
    configs: Iterable[Any],
    most_s: float = _MOST_S,
    causes: list[str] | None = None,
) -> Structure:
    """The configs' structure; only that of the first ones if the factory takes over `most_s`.

    Why any code could not be read is added to `causes`.
    """
    launches = launches_of(factory, configs, most_s)
    return describe(launches, target, max(_MOST_S, _READING * most_s), causes)


def launches_of(
    factory: Callable[[Any], Any], configs: Iterable[Any], most_s: float
) -> list[Sequence[LaunchDescriptor] | None]:
    """Each config's launches, or None if the factory refuses it; for at most `most_s`."""
    launches: list[Sequence[LaunchDescriptor] | None] = []
    memo: dict[Any, Any] = {}
    deadline = time.monotonic() + most_s
    for config in configs:
        kernels = made_by(factory, config)
        launches.append(None if kernels is None else _descriptors(kernels, memo))
        if len(launches) >= _FEWEST and time.monotonic() > deadline:
            break
    return launches


def made_by(factory: Callable[[Any], Any], config: Any) -> tuple[Kernel, ...] | None:
    """The config's kernels; None if the factory refuses it. A trial of it would say why."""
    try:
        made = factory(config)
        return (made,) if isinstance(made, Kernel) else as_kernels(made)
    except SetupError:
        raise
    except Exception:
        return None


def record_for(kernels: Sequence[Kernel], target: Target) -> dict[str, Any]:
    """What a trial's details keep of its kernels: their structure, launches and IR, if any."""
    if not _is_readable(descriptors := _descriptors(kernels, {}), target):
        return {}
    return details_of(descriptors, target, _READING * _MOST_S)


def _is_readable(descriptors: Sequence[LaunchDescriptor], target: Target) -> bool:
    """A launch's geometry alone says nothing about a CPU."""
    return any(descriptor.code or target.kind != "cpu" for descriptor in descriptors)


def _descriptors(
    kernels: Sequence[Kernel], memo: dict[Any, Any], causes: list[str] | None = None
) -> list[LaunchDescriptor]:
    descriptors = []
    for kernel in kernels:
        try:
            if (descriptor := kernel.launch_descriptor(memo)) is None:
                continue
            hash(descriptor.constants), float(descriptor.stages or 0), float(descriptor.warps or 0)
        except (TypeError, ValueError, LookupError, AttributeError, NotImplementedError) as error:
            if causes is not None:
                causes.append(cause_of(error))
            memo.clear()
            continue
        if type(zeroed := kernel.roles[3]) is not tuple or zeroed:
            spans = [outline_of(array).span for array in arrays_in(zeroed)]
            descriptor = descriptor._replace(
                cleared_bytes=sum(stop - start for start, stop in spans)
            )
        descriptors.append(descriptor)
    return descriptors
