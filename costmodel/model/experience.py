"""What a user's runs on one GPU, of any kernel, say that the pretrained model gets wrong."""

from collections.abc import Sequence

import numpy as np

from ..store import Problem
from ..structure import Structure
from ..targets import machine_of
from .gpu import GpuModel
from .settings import DEFAULTS, ModelSettings
from .sweep import Sweep

_LARGEST_ERROR, _FAILURE_ERROR = 0.5, 0.3  # in log time, beside the problem's other runs


class Experience:
    """A Gaussian process over structure. Far from all runs it leaves the model as it is."""

    def __init__(
        self,
        model: GpuModel,
        sweeps: Sequence[Sweep],
        problem: Problem,
        settings: ModelSettings = DEFAULTS,
    ) -> None:
        counts = [len(sweep.seconds) for sweep in sweeps]
        owner = np.repeat(np.arange(len(sweeps)), counts)
        joined = {n: np.concatenate([s.structure[n] for s in sweeps]) for n in sweeps[0].structure}
        forecast = model.forecast(joined, machine_of(problem.target), owner)
        errors = np.log(np.concatenate([sweep.seconds for sweep in sweeps]) / forecast.seconds)
        for own in np.split(errors, np.cumsum(counts)[:-1]):
            usual = np.median(own[np.isfinite(own)])
            apart = (own - usual).clip(-_LARGEST_ERROR, _LARGEST_ERROR)
            own[:] = usual + np.where(np.isfinite(own), apart, _FAILURE_ERROR)
        # Each kernel is off by a factor of its own, which changes no order.
        kernel = np.unique([sweep.problem.kernel for sweep in sweeps], return_inverse=True)[1][
            owner
        ]
        errors -= np.array([np.median(errors[kernel == k]) for k in range(kernel.max() + 1)])[
            kernel
        ]

        self._points, self._settings = _points(joined, settings), settings
        kinship = np.where(kernel[:, None] == kernel, 1, settings.other_kernel)
        is_together = owner[:, None] == owner
        shared = _similarity(self._points, self._points)
        shared *= settings.own_error**2 * (kinship + is_together)
        shared += settings.problem_error**2 * is_together + settings.run_error**2 * np.eye(
            len(owner)
        )
        is_this = np.array([s.problem.kernel == problem.kernel for s in sweeps])[owner]
        is_same = is_this & np.array([s.problem.shape == problem.shape for s in sweeps])[owner]
        trust = len(owner) / (len(owner) + settings.runs_for_half_trust)
        kinship = trust * np.where(is_this, 1, settings.other_kernel) + is_same
        self._weights = settings.own_error**2 * kinship * np.linalg.solve(shared, errors)

    def factors(self, structure: Structure) -> np.ndarray:
        """On each config's predicted speed."""
        return np.exp(
            -_similarity(_points(structure, self._settings), self._points) @ self._weights
        )


def _points(structure: Structure, settings: ModelSettings) -> np.ndarray:
    """A step of 1 is about a doubling of a tile's side."""
    s = {name: np.where(np.isnan(values), 0, values) for name, values in structure.items()}
    sizes = [
        (1.5, s["threads"]),
        *((1, s[f"matrix_{name}"]) for name in ("rows", "columns", "depth", "products")),
        (0.75, s["stages"] * (s["likely_steps"] > 0)),
        (0.25, s["reuse"]),
        (0.5, s["waves"].clip(max=30)),
        (0.3, s["likely_steps"]),
        (0.7, s["live_bytes"] / np.where(s["threads"], s["threads"], 128)),
    ]
    flags = s["load_alignment"] == 16, s["aligned_bytes"] / s["staged_bytes"].clip(1)
    columns = [*(weight * np.log2(1 + size) for weight, size in sizes), *(2 * f for f in flags)]
    return np.array(columns, np.float32).T / settings.structure_reach


def _similarity(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    squares = (points**2).sum(1)[:, None] + (others**2).sum(1)
    return np.exp(points @ others.T - squares / 2)
