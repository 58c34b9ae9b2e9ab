"""What a workload is."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..space import Space
from ..tune import rank_then_measure
from ..tuning.result import Result

_HINTS = ("occupancy", "num_ctas", "num_worker_warps")


@dataclass(frozen=True)
class Case:
    """A workload on one shape, with its arrays allocated."""

    factory: Callable[[Any], Any]
    reference: Any
    shape: Mapping[str, Any] | None = None  # by default it is read from the arrays
    rtol: float | None = None
    space: Any = None  # by default the workload's
    labels: Mapping[str, Any] | None = None  # added to a shape that is read from the arrays


@dataclass(frozen=True)
class Workload:
    """A kernel to tune and to collect runs of, on any shape."""

    name: str
    space: Space
    default: Mapping[str, Any]  # a sensible config, as someone might write without tuning
    demo_shapes: Sequence[Mapping[str, Any]]
    case: Callable[..., Case]  # takes a shape's entries and `device` as keywords
    shapes: Sequence[Mapping[str, Any]]  # to collect training runs on
    keywords: Sequence[str] = ()  # the parameters of a user's workload function

    @property
    def sizes(self) -> Sequence[str]:
        """The names of a shape's entries, as far as they are known."""
        return list(self.shapes[0]) if self.shapes else self.keywords

    def check_shape(self, shape: Mapping[str, Any]) -> Mapping[str, Any]:
        if not self.shapes:
            return shape
        if shape.keys() != self.shapes[0].keys():
            raise ValueError(f"a shape of {self.name} sets {', '.join(self.sizes)}, not {shape}")
        if not all(type(extent) is int and extent > 0 for extent in shape.values()):
            raise ValueError(f"a shape's entries must be positive whole numbers, not {shape}")
        return shape

    def tune(self, shape: Mapping[str, Any], device: str | None = None, **options: Any) -> Result:
        case = self.case(**shape, device=device)
        own = {"reference": case.reference, "shape": case.shape, "rtol": case.rtol}
        return rank_then_measure(case.factory, self.space, **{"name": self.name, **own, **options})


def drawn_shapes(count: int = 32, **ranges: tuple[int, int]) -> list[dict[str, int]]:
    """Seeded random shapes, log-uniform in each range. Every second one has multiples of 16."""
    rng = random.Random(0)

    def draw(low: int, high: int, is_aligned: bool) -> int:
        step = 16 if is_aligned and low >= 16 else 1
        return max(step, round(low * (high / low) ** rng.random() / step) * step)

    return [{name: draw(*ends, i % 2 == 1) for name, ends in ranges.items()} for i in range(count)]


def hints_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of a config that are hints for cuTile's compiler."""
    return {name: config[name] for name in _HINTS if name in config}
