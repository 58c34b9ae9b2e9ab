"""How much faster than the best so far an untried config may be: a bound that holds 9 times in 10.

A small network gives it from the course of a search. It was fitted to replayed searches by
quantile regression, so it needs no theory of how wrong a prediction is. XGBoost's quantile
trees do worse on new GPU kernels, as docs/figures.md shows.
"""

import functools
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.paths import shipped_folder
from ..model.prediction import Prediction
from ..model.settings import DEFAULTS

CONFIDENCE = 0.9
_RIVALS = 64  # the most promising untried configs
_SCANNED = 12_000  # configs among which rivals with distinct tiles are sought
_LEADERS = 5
_FLOOR = 0.02  # of a score or speed, before its logarithm
_LEAD = 10  # the feature that is the predicted lead of the best untried config
_LARGEST = 100.0


class Headroom:
    """For one search among `size` candidates."""

    def __init__(self, size: int, prior: Prediction | None) -> None:
        self._size, self._prior = size, prior

    @property
    def kind(self) -> str:
        """Each has a network of its own. "read" is for a GPU kernel that is ranked by its code."""
        return "blind" if not self._prior else "read" if self._prior.is_read else "informed"

    @property
    def scale(self) -> float:
        """The factor on the network's output, for a problem that is new to the model.

        Given the deviation as an input, the network would learn the few families by heart.
        """
        if not self._prior or not self._prior.is_read:
            return 1.0
        return max(1.0, self._prior.deviation / DEFAULTS.deviation_of_a_reading) ** 2

    def bound(self, seconds: Mapping[int, float]) -> float:
        """`seconds` is by candidate, in the order of the tries, and infinite for a failure."""
        if min(seconds.values(), default=math.inf) == math.inf:
            return math.inf
        if len(seconds) >= self._size:
            return 1.0
        network = _networks()[self.kind]
        logarithm = self.scale * float(output(network, features := self.features(seconds)))
        if self._prior:  # after a poor default, the lead is beyond any that the network has seen
            logarithm += max(0.0, features[_LEAD] - network["high"][_LEAD])
        return min(math.exp(max(0.0, logarithm)), _LARGEST)

    def features(self, seconds: Mapping[int, float]) -> np.ndarray:
        """What the bound is estimated from. A config must have passed, and one must be left."""
        times = np.array(list(seconds.values()))
        tries, best, passed = len(times), times.min(), np.isfinite(times)
        slower = np.sort(np.log(times[passed] / best)).clip(max=-math.log(_FLOOR))
        since = tries - int((times < 1.03 * best).argmax())
        earlier = min(math.log(times[: (tries + 1) // 2].min() / best), 1.0)
        # Beyond its rivals, a space that was read holds only what the model has ruled out.
        left = min(self._size - tries, _RIVALS if self.kind == "read" else self._size)
        course = [
            *(math.log(tries), math.log(left), 1 / len(slower), passed.mean()),
            *(math.log(since), earlier, math.log((slower < 0.05).sum())),
            *(math.sqrt(slower[min(at, len(slower) - 1)]) for at in (1, 4, len(slower) // 2)),
        ]
        if not self._prior:
            return np.array(course)
        rivals = self._logs[self._rivals(tried := np.array(list(seconds)))]
        leaders = np.argsort(times)[: min(_LEADERS, len(slower))]
        # By each of these, the predicted score that a config needs to match the best so far.
        marks = self._logs[tried[leaders]] + slower[: len(leaders)]
        mark = (marks[0] + marks.mean()) / 2
        return np.array(
            [
                *course,
                *(rivals[0] - marks[0], rivals[0] - mark, rivals[0], marks[0], marks.std()),
                *(np.logaddexp.reduce((rivals - mark) / scale) * scale for scale in (0.05, 0.2)),
                *(self._prior.deviation * (not self._prior.is_read), self._prior.is_of_kernel),
            ]
        )

    def _rivals(self, tried: np.ndarray) -> np.ndarray:
        """Of configs with one tile only the best counts, so that padding a space adds no doubt."""
        assert self._prior
        reading = self._prior.reading if self._prior.is_read else None
        untried = self._order[: len(tried) + (_SCANNED if reading else _RIVALS)]
        untried = untried[~np.isin(untried, tried)]
        if reading:
            untried = untried[np.sort(np.unique(reading.tile[untried], return_index=True)[1])]
        return untried[:_RIVALS]

    @functools.cached_property
    def _logs(self) -> np.ndarray:
        assert self._prior
        return np.log((self._prior.mean / self._prior.mean.max()).clip(_FLOOR))

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(-self._logs, kind="stable")


def output(network: Mapping[str, Any], features: np.ndarray) -> np.ndarray:
    """The logarithm of the bound. Features are held to the range that the network has seen."""
    inside = np.clip(features, network["low"], network["high"])
    standard = (inside - network["mean"]) / network["deviation"]
    hidden = np.logaddexp(0, standard @ network["weights"] + network["biases"])
    return hidden @ network["out"] + network["offset"]


@functools.cache
def _networks() -> dict[str, dict[str, np.ndarray]]:
    networks = json.loads((shipped_folder() / "headroom.json").read_text())["networks"]
    return {kind: {n: np.array(v) for n, v in one.items()} for kind, one in networks.items()}
