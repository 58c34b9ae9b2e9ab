"""A model: a prior for each kernel that it was trained on, and one for all other kernels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..columns import Table
from .prior import Prior
from .trees import Trees


@dataclass(frozen=True)
class Model:
    priors: Mapping[str, Prior] = field(default_factory=dict)
    generic: Trees | None = None
    card: Mapping[str, Any] = field(default_factory=dict)  # the data it saw, its held-out scores

    def prior_for(self, name: str, candidates: Table) -> Prior | None:
        """By name; or else the one that has all of the parameters, if only one has."""
        if name in self.priors and self.priors[name].overlap(candidates):
            return self.priors[name]
        fitting = [prior for prior in self.priors.values() if prior.overlap(candidates) == 1]
        return fitting[0] if len(fitting) == 1 else None
