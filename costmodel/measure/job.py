"""From what a factory returned to a plan, with a snapshot of the caller's arrays."""

import itertools
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from ..arrays import Layout, arrays_in, layout_of, read_bytes
from ..backends import Kernel, shipping
from ..backends.identity import describe
from ..errors import SetupError, explain
from ..values import digest
from .plan import PAGE, Plan, Region, Slot

# Candidates nearly always share their arrays, so they share the snapshots too.
_snapshots: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Job:
    kernels: tuple[Kernel, ...]  # on the caller's own arrays
    plan: Plan
    contents: dict[str, np.ndarray]  # by region digest
    identities: list[dict[str, Any]]
    fingerprint: str  # of the code and of every argument but the arrays' contents
    inputs: str = ""  # of all but the code


def make_job(kernels: Sequence[Kernel]) -> Job:
    layouts: dict[Layout, int] = {}
    reached: list[list[int]] = [[] for _ in kernels]  # for each kernel, once per mention
    owners = []  # a view that pickling makes must live until it has been copied

    def slot_of(array: Any) -> int:
        owners.append(array)
        return layouts.setdefault(layout_of(array), len(layouts))

    mentions: dict[int, list[int]] = {}

    def mention(position: int, array: Any) -> int:
        mentions.setdefault(position, []).append(slot_of(array))
        return mentions[position][-1]

    for kernel, slots in zip(kernels, reached, strict=True):
        slots += [slot_of(array) for array in arrays_in(kernel.args)]
        kernel.check_devices({layout_of(array).device for array in arrays_in(kernel.args)})
    try:
        shipped = shipping.dumps(kernels, mention)
    except SetupError:
        raise
    except Exception as error:
        raise TypeError(f"the kernel cannot be sent to the worker: {explain(error)}") from error
    for position, slots in enumerate(reached):
        slots += [slot for slot in dict.fromkeys(mentions.get(position, ())) if slot not in slots]
    received = list(layouts)
    declared = [
        _Declared(*([slot_of(array) for array in role] for role in _roles(kernel)))
        for kernel in kernels
    ]
    arrays = list(layouts)
    _refuse_strays(arrays, received)
    regions, places, contents = _snapshot(arrays)
    labels = _labels(kernels, layouts)
    plan = Plan(
        shipped,
        regions,
        tuple(
            Slot(*places[i], a.shape, a.strides, a.dtype, a.is_torch, labels[i])
            for i, a in enumerate(arrays)
        ),
        **_assign_roles(arrays, reached, declared),
    )
    identities = [kernel.identity() for kernel in kernels]
    wiring = [places, plan.results, plan.poisoned, plan.in_place, plan.zeroed, reached]
    arguments = [describe(kernel.args) for kernel in kernels]
    inputs = digest([arguments, wiring, [(region.digest, region.phase) for region in regions]])
    return Job(
        tuple(kernels), plan, contents, identities, digest([identities, arguments, wiring]), inputs
    )


@dataclass(frozen=True)
class _Declared:
    outputs: list[int]
    inouts: list[int]
    scratch: list[int]
    zeroed: list[int]


def _roles(kernel: Kernel) -> tuple[tuple[Any, ...], ...]:
    return kernel.outputs, kernel.inouts, kernel.scratch, kernel.zeroed


def _refuse_strays(arrays: list[Layout], received: list[Layout]) -> None:
    if len(gpus := {array.device for array in arrays} - {"cpu"}) > 1:
        raise ValueError(f"the arrays are on several GPUs: {', '.join(sorted(gpus))}")
    for array in arrays[len(received) :]:
        if 0 not in array.shape and not any(map(array.overlaps, received)):
            raise ValueError(
                f"a {array.dtype} array of shape {array.shape} has a role such as outputs, "
                "but the kernel does not receive it; put the same array in args"
            )


def _assign_roles(
    arrays: list[Layout], reached: list[list[int]], declared: list[_Declared]
) -> dict[str, Any]:
    def touching(slot: int, others: Iterable[int]) -> list[int]:
        return [other for other in others if other == slot or arrays[slot].overlaps(arrays[other])]

    read: list[int] = []  # arrays whose first content a kernel may have used
    poisoned: list[int] = []
    in_place: list[int] = []
    cleared: list[int] = []
    undeclared: list[int] = []
    for slots, roles in zip(reached, declared, strict=True):
        cleared += roles.zeroed
        for slot in roles.outputs + roles.scratch:
            pairs = itertools.combinations(touching(slot, slots), 2)
            is_aliased = any(touching(first, [second]) for first, second in pairs)
            is_read = is_aliased or touching(slot, read + roles.inouts)
            (in_place if is_read and slot not in poisoned + cleared else poisoned).append(slot)
        in_place += [slot for slot in roles.inouts if slot not in poisoned + cleared]
        fresh = [slot for slot in slots if not touching(slot, poisoned + cleared)]
        read += fresh
        if not roles.outputs and not roles.inouts:
            undeclared += fresh + roles.zeroed
    results = [slot for roles in declared for slot in roles.outputs + roles.inouts]
    workspace = {slot for roles in declared for slot in roles.scratch}
    return {
        "results": tuple(dict.fromkeys(results)),
        "poisoned": tuple(dict.fromkeys(poisoned)),
        "in_place": tuple(dict.fromkeys(in_place)),
        "zeroed": tuple(tuple(roles.zeroed) for roles in declared),
        "undeclared": tuple(sorted(set(undeclared) - workspace - set(results))),
    }


def _snapshot(
    arrays: list[Layout],
) -> tuple[tuple[Region, ...], list[tuple[int, int]], dict[str, np.ndarray]]:
    """Regions, each array's region and offset, and the regions' contents as they are now."""
    groups: list[list[int]] = []
    end = ("", 0)
    for index in sorted(range(len(arrays)), key=lambda i: (arrays[i].device, arrays[i].span)):
        device, (start, stop) = arrays[index].device, arrays[index].span
        if (device, start) >= end:
            groups.append([])
        groups[-1].append(index)
        end = max(end, (device, stop))
    regions: list[Region] = []
    places, contents = [(0, 0)] * len(arrays), {}
    for group in sorted(groups, key=min):
        device, start = arrays[group[0]].device, arrays[group[0]].span[0]
        content = read_bytes(device, start, max(arrays[index].span[1] for index in group))
        key = xxhash.xxh3_128_hexdigest(content.data)
        kept = _snapshots.get(key)
        contents[key] = _snapshots[key] = np.require(content, None, "O") if kept is None else kept
        for index in group:
            places[index] = len(regions), arrays[index].address - start
        regions.append(Region(device, len(content), start % PAGE, key))
    return tuple(regions), places, contents


def _labels(kernels: Sequence[Kernel], layouts: dict[Layout, int]) -> list[str]:
    labels = [f"the {array.dtype} array of shape {array.shape}" for array in layouts]
    for kernel in reversed(kernels):
        for position, argument in reversed(list(enumerate(kernel.args, 1))):
            for array in arrays_in(argument):
                labels[layouts[layout_of(array)]] = f"argument {position} of {kernel.name}"
    return labels
