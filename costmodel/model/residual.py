"""The residual model: what a user's runs on one GPU say that the pretrained stage gets wrong."""

import numpy as np

from .dataset import Dataset
from .gaussian_process import similarity
from .gpu import Forecast, GpuModel, kind_of
from .settings import DEFAULTS, ModelSettings

_PARTS = ("matrix", "operands", "issue", "cache", "waiting", "memory", "launch")


class ResidualModel:
    """A Gaussian process over errors in log time. Far from all runs it changes nothing.

    Two runs err alike if their tiles and launch options are alike, or if they load the
    hardware alike, and most of all if both hold. The runs may be of any kernels.
    """

    def __init__(self, gpu: GpuModel, runs: Dataset, settings: ModelSettings = DEFAULTS) -> None:
        forecast = gpu.forecast(runs)
        errors = np.log(runs.seconds / forecast.reading.seconds)
        for own in np.split(errors, runs.starts[1:-1]):
            usual = np.median(own[np.isfinite(own)])
            apart = (own - usual).clip(-settings.largest_error, settings.largest_error)
            own[:] = usual + np.where(np.isfinite(own), apart, settings.failure_error)
        self._runs, self._settings = runs, settings
        self._kernel = np.array([problem.kernel for problem in runs.problems])[runs.problem]
        self._kind, self._points = kind_of(runs.structure), _points(runs, forecast, settings)
        # Each kernel is off by a factor of its own, which changes no order.
        for name in set(self._kernel):
            errors[self._kernel == name] -= np.median(errors[self._kernel == name])
        is_together = runs.problem[:, None] == runs.problem
        shared = self._covariance(runs, self._points, self._kernel[:, None], is_together)
        shared += settings.problem_error**2 * is_together + np.diag(
            settings.run_error**2 / runs.weight
        )
        trust = len(runs) / (len(runs) + settings.runs_for_half_trust)
        self._weights = trust * np.linalg.solve(shared, errors)

    def factors(self, candidates: Dataset, forecast: Forecast) -> np.ndarray:
        """By which to multiply the predicted speeds of one problem's candidates."""
        [wanted], runs = candidates.problems, self._runs
        is_same = [(p.kernel, p.shape) == (wanted.kernel, wanted.shape) for p in runs.problems]
        points = _points(candidates, forecast, self._settings)
        shared = self._covariance(candidates, points, wanted.kernel, np.take(is_same, runs.problem))
        return np.exp(-shared @ self._weights)

    def _covariance(
        self, data: Dataset, points: list[np.ndarray], kernel: object, is_together: np.ndarray
    ) -> np.ndarray:
        """Between the errors of these rows and those of the runs."""
        settings, (tiles, load) = self._settings, map(similarity, points, self._points)
        is_akin = kind_of(data.structure)[:, None] == self._kind
        kinship = np.where(is_akin, settings.other_kernel, settings.other_kind).astype(np.float32)
        kinship[np.broadcast_to(self._kernel == kernel, kinship.shape)] = 1
        shared = settings.tile_error**2 * tiles
        shared += (settings.load_error**2 + settings.joint_error**2 * tiles) * load
        return kinship * shared + settings.shape_error**2 * (is_together * tiles)


def _points(data: Dataset, forecast: Forecast, settings: ModelSettings) -> list[np.ndarray]:
    """Each config by its tiles and launch, and by its load on the hardware.

    Before they are scaled, a step of 1 is about a doubling of a tile's side.
    """
    s, f = (
        {n: np.nan_to_num(v) for n, v in d.items()} for d in (data.structure, forecast.features)
    )
    sizes = [
        (1.5, s["threads"]),
        *((1, s[f"matrix_{name}"]) for name in ("rows", "columns", "depth", "products")),
        (0.75, s["stages"] * (s["likely_steps"] > 0)),
        (0.25, s["reuse"]),
        (0.5, (s["waves"] * (1 - s["idle_share"])).clip(max=30)),
        (0.3, f["steps"]),
        (0.7, s["live_bytes"] / np.where(s["threads"], s["threads"], 128)),
    ]
    flags = s["load_alignment"] == 16, s["aligned_bytes"] / s["staged_bytes"].clip(1)
    tiles = [*(weight * np.log2(1 + size) for weight, size in sizes), *(2 * on for on in flags)]
    shares = [
        *(f"{part}_share" for part in _PARTS),
        "wave_fill",
        "fill",
        "register_use",
        "shared_use",
    ]
    load = [
        *(2 * f[name].clip(0, 2) for name in shares),
        *(np.log2(1 + f[name]) / 2 for name in ("resident", "active_warps", "steps_ahead")),
        f["is_grouped"],
    ]
    return [
        np.array(tiles, np.float32).T / settings.tile_reach,
        np.array(load, np.float32).T / settings.load_reach,
    ]
