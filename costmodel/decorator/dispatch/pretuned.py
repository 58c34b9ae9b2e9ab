"""The predicted choices in a winners file, and which of them is for a call."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...backends import Kernel
from ...backends.naming import name_of
from ...core.labels import relabelled
from ...core.values import is_number
from ...interop.arrays import arrays_in, outline_of
from ...targets import Target, catalogue, chip_of, machine_of

FIRST_TRIES = 2  # of a choice's configs, in a search
_SAME_CHIP, _SAME_ARCHITECTURE = 2, 3


class Signature(NamedTuple):
    """A tunable launch, in terms that are the same on every machine and in every release."""

    kernel: str
    module: str
    shape: dict[str, Any]
    kinds: list[Any]  # the arrays' dtypes, and any flags among the arguments

    @classmethod
    def of(cls, name: str | None, kernels: Sequence[Kernel], shape: dict[str, Any]) -> "Signature":
        args = [arg for kernel in kernels for arg in kernel.args]
        kinds: list[Any] = [outline_of(array).dtype.name for array in arrays_in(args)]
        kinds += [arg for arg in args if isinstance(arg, bool)]
        return cls(name or name_of(kernels), "" if name else kernels[0].module, shape, kinds)


@dataclass(frozen=True)
class PredictedChoice:
    """The configs that `pretune` chose for one launch on one GPU. None was timed or checked."""

    kernel: str
    module: str
    target: str
    shape: dict[str, Any]
    labels: dict[str, str]  # the names that the shape's entries were given
    kinds: list[Any]
    configs: list[dict[str, Any]]  # best first
    limited_by: str | None
    headroom: float | None  # None if the model had nothing to go on

    def is_of(self, call: Signature) -> bool:
        """A script's own kernels have another module once something else imports it."""
        modules = self.module, call.module
        return self.kernel == call.kernel and (len(set(modules)) == 1 or "__main__" in modules)

    def mismatch(self, target: Target) -> str | None:
        """What to warn of if it serves this GPU."""
        if _remoteness(Target(self.target), target) <= _SAME_CHIP:
            return None
        return f"they were predicted for {self.target}, and this is {target.name}"


def nearest(
    choices: Iterable[PredictedChoice],
    call: Signature,
    target: Target,
    legal: Callable[[list[dict[str, Any]]], list[Any]],
) -> PredictedChoice | None:
    """The choice for the likest GPU of this architecture, and among those for the likest call.

    It must have a config that `legal` keeps, since two spaces may serve one kernel.
    """

    def distance(choice: PredictedChoice) -> tuple[Any, ...]:
        shape, unlike, doublings = relabelled(call.shape, choice.labels), 0, 0.0
        for name in shape.keys() | choice.shape.keys():
            sizes = shape.get(name), choice.shape.get(name)
            if all(is_number(size) and size > 0 for size in sizes):  # type: ignore[operator]
                doublings += abs(math.log2(shape[name] / choice.shape[name]))
            else:
                unlike += sizes[0] != sizes[1]
        differences = choice.module != call.module, unlike, choice.kinds != call.kinds, doublings
        return _remoteness(Target(choice.target), target), *differences

    own = [(distance(one), one) for one in choices if one.is_of(call)]
    for (remoteness, *_), choice in sorted(own, key=lambda pair: pair[0]):
        if remoteness <= _SAME_ARCHITECTURE and legal(choice.configs):
            return choice
    return None


def _remoteness(planned: Target, found: Target) -> float:
    """0 for one board, 1 for one model, 2 for one chip, 3 for one architecture, else infinite."""
    models = [Target(catalogue.listed_as(one.name) or one.name) for one in (planned, found)]
    if found.kind != "gpu" or machine_of(planned).architecture != machine_of(found).architecture:
        return math.inf
    alike = planned.name == found.name, len({one.model for one in models}) == 1
    return [*alike, len(set(map(chip_of, models))) == 1, True].index(True)
