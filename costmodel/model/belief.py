"""What is expected of each candidate before any is measured."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

_ERROR_OF_A_GUESS = 0.2


@dataclass(frozen=True)
class Belief:
    """Scores are speeds as a fraction of the best."""

    mean: np.ndarray
    error: float  # how far a score typically is from its mean
    scenarios: np.ndarray  # the scores on some similar problems, one column each
    weights: np.ndarray  # of the scenarios; what they leave of 1 is the weight of the mean itself
    is_own: bool = True  # whether it rests on the user's runs of this very kernel
    is_of_kernel: bool = True  # or on anyone's
    tried: Mapping[str, set[str]] = field(default_factory=dict)  # each parameter's values, as JSON

    @classmethod
    def guessed(cls, mean: np.ndarray) -> "Belief":
        no_scenarios = np.empty((len(mean), 0), np.float32), np.empty(0, np.float32)
        return cls(mean / mean.max(), _ERROR_OF_A_GUESS, *no_scenarios, False, False)

    def borrowed(self) -> "Belief":
        return dataclasses.replace(self, is_own=False)

    @classmethod
    def blend(cls, parts: Sequence[tuple["Belief", float]]) -> "Belief":
        total = sum(share for _, share in parts)
        return cls(
            np.sum([part.mean * (share / total) for part, share in parts], axis=0),
            sum(part.error * share / total for part, share in parts),
            np.hstack([part.scenarios for part, _ in parts]),
            np.concatenate([part.weights * (share / total) for part, share in parts]),
            any(part.is_own for part, _ in parts),
            any(part.is_of_kernel for part, _ in parts),
            {
                n: set().union(*(p.tried.get(n, ()) for p, _ in parts))
                for part, _ in parts
                for n in part.tried
            },
        )
