"""What the trees minimise. Each loss gives XGBoost a gradient and a curvature for each row."""

from collections.abc import Callable

import numpy as np

from .dataset import Dataset
from .settings import ModelSettings

Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # of the trees' output
POWER = 2  # outputs are this power of the score, since fast configs matter most. Files assume it.


def squared_error(
    data: Dataset,
    rows: np.ndarray,
    weights: np.ndarray,
    settings: ModelSettings,
    earlier: np.ndarray | None = None,
) -> Loss:
    """Mostly blind to an error that a whole problem shares, since that changes no order.

    Given an `earlier` stage's scores, the trees learn only its errors. Without, the mean error
    of all problems does count, since nothing else sets the level.
    """
    scores, problem, is_bound = data.scores[rows], data.problem[rows], data.is_bound[rows]
    wanted = scores**POWER - (0 if earlier is None else earlier[rows] ** POWER)
    # Fast runs count most, and failures more than slow runs.
    emphasis = settings.base_weight + scores**3 + settings.failure_weight * (scores == 0)
    weights = weights[rows] * emphasis
    totals = np.bincount(problem, weights).clip(1e-9)

    def loss(output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = output - wanted
        errors[is_bound] = errors[is_bound].clip(0)  # a loser may be as slow as it likes
        shared = np.bincount(problem, weights * errors) / totals
        shared -= np.average(shared, weights=totals) if earlier is None else 0
        return weights * (errors - settings.forgiven * shared[problem]), weights

    return loss


def listwise(
    data: Dataset,
    rows: np.ndarray,
    weights: np.ndarray,
    settings: ModelSettings,
    earlier: np.ndarray,
    chances: np.ndarray,
) -> Loss:
    """For problems with winners and no times: the cross entropy of a softmax over their configs.

    A winner is one of many near ties. So a loser costs only as much as it outranks the winners.
    """
    _, starts, problem = np.unique(data.problem[rows], return_index=True, return_inverse=True)
    wanted = data.is_best[rows] / np.bincount(problem, data.is_best[rows])[problem]
    before, slope = earlier[rows] ** POWER, chances[rows] ** POWER
    weights = settings.winner_weight * weights[rows] * slope

    def loss(output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = (before + output) * slope / settings.near_tie
        odds = np.exp(logits - np.maximum.reduceat(logits, starts)[problem])
        shares = odds / np.bincount(problem, odds)[problem]
        # The mean with the label keeps a winner that has no share yet from taking a huge step.
        return weights * settings.near_tie * (shares - wanted), weights * (shares + wanted) / 2

    return loss


def side_by_side(first: Loss, rows: int, second: Loss) -> Loss:
    """One loss for so many rows, and another for the rest."""

    def loss(output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = (
            own(some)
            for own, some in ((first, output[:rows]), (second, output[rows:]))
            if len(some)
        )
        gradients, curvatures = zip(*parts, strict=True)
        return np.concatenate(gradients), np.concatenate(curvatures)

    return loss
