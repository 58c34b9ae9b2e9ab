"""Checking configs on a call's arguments, without timing them."""

from collections.abc import Sequence
from typing import Any

from ..measure.measurer import FIRST_CHECKS
from ..measure.trial import Trial, noted
from ..tuning.log import TrialLog
from .invocation import Choice, Invocation

_VOTERS = 3


def first_that_passes(
    now: Invocation, configs: Sequence[Any], witnesses: Sequence[Any] = ()
) -> tuple[Choice | None, list[Trial]]:
    """Against the reference, else the baseline; and the trials of those that failed.

    With neither, the first few configs and the `witnesses` must all give the same answer.
    """
    if not configs:
        return None, []
    task = now.task_for(configs)
    with task.measurer() as measurer:
        checker, log = measurer.checker, TrialLog(task, set, None)

        def passes(config: Any) -> Trial | None:
            trial = measurer.check(Trial(config, "ok"), FIRST_CHECKS, as_winner=True)
            if trial.status != "ok":
                log.record(noted(trial, check=checker.method))
            return trial if trial.status == "ok" else None

        if checker.is_voting and now.baseline is not None and (trial := passes(now.baseline)):
            checker.adopt(trial.key)
        if checker.is_voting:
            passed = list(filter(passes, configs[:_VOTERS]))
            for witness in witnesses:
                passes(witness)
            config = passed[0] if passed and not checker.outvoted() else None
        else:
            config = next(filter(passes, configs), None)
        choice = None if config is None else Choice(config, None, measurer.needs_alignment(config))
        return choice, list(log.trials.values())
