"""What a workload is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..space import Space
from ..tune import rank_then_measure
from ..tuning.result import Result


@dataclass(frozen=True)
class Case:
    """A workload on one shape, with its arrays allocated."""

    factory: Callable[[Any], Any]
    reference: Any


@dataclass(frozen=True)
class Workload:
    name: str
    space: Space
    default: Mapping[str, Any]  # a sensible config, as someone might write without tuning
    demo_shapes: Sequence[Mapping[str, Any]]
    case: Callable[..., Case]  # takes a shape's entries as keywords

    def tune(self, shape: Mapping[str, Any], **options: Any) -> Result:
        case = self.case(**shape)
        return rank_then_measure(
            case.factory, self.space, name=self.name, reference=case.reference, **options
        )
