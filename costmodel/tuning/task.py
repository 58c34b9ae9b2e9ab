"""One problem, ready to be tuned: what tuning, predicting, checking and collecting share."""

import contextlib
import functools
from collections.abc import Iterable
from typing import Any

from ..backends.extraction import structure_extractor
from ..backends.naming import name_of, tiles_of
from ..errors import TrialFailure, TuningError
from ..measure.check.checker import Checker, saved
from ..measure.device_worker import DeviceWorker
from ..measure.measurer import Measurer
from ..measure.sandbox.job import Job, job_of, kernels_of
from ..measure.sanitizers import sanitizers
from ..measure.timing.timer import Stopwatch
from ..measure.trial import Trial
from ..measure.triton_worker import worker_for
from ..model.lookup import as_model
from ..options import Factory, Options, check_shape
from ..search import Ranker
from ..space import Space, budget, candidates_of, first_guesses
from ..store import Problem, StoreAccess
from ..targets import Target
from .problem import labels_of, problem_of, shape_in


class Task:
    """One problem, with its space, factory and options.

    Making one only calls the factory. `first` is the first config that it accepts, and `kernels`
    are what it made of that.
    """

    def __init__(self, factory: Factory, space: Space | Iterable[Any], options: Options) -> None:
        if not callable(factory):
            raise TypeError(f"factory must be a function of the config, not {factory!r:.80}")
        check_shape(options.shape)
        self.factory, self.options, self.stopwatch = factory, options, Stopwatch()
        self.space, self.whole_size = budget.thinned(space, options.budget_s, options.seed)
        given = options.store
        self.store = given if isinstance(given, StoreAccess) else StoreAccess(given)
        self.labels: dict[str, Any] = {}  # added to a shape that is read from the arrays
        trials, cause = [], None
        for config in first_guesses(self.space, options.shape, options.budget_s):
            try:
                self.first, self.kernels = config, kernels_of(factory, options, config)
                return
            except TrialFailure as failure:
                cause = cause or failure.__cause__
                trials.append(Trial(config, failure.status, error=failure.message))
        message = f"no config could be made of the {len(trials)} tried: {trials[0].error}"
        raise TuningError(message, trials) from cause

    @functools.cached_property
    def worker(self) -> DeviceWorker:
        """The worker that runs the kernels. By default it is on the device that has the arrays."""
        return worker_for(self.kernels, self._job.plan.device)

    @property
    def problem(self) -> Problem:
        about = self.worker.target, self.options, self.labels, self.store
        return problem_of(self.first, self.kernels, *about)

    @property
    def name(self) -> str:
        return self.options.name or name_of(self.kernels)

    @property
    def shape(self) -> dict[str, Any]:
        return shape_in(self.first, self.kernels, self.options, self.labels, self.store)

    def validate(self) -> None:
        """Work out and save the references, and refuse what would fail later."""
        given = self.options
        also = [(other, saved(reference)) for other, reference in given.also_check]
        options = self.options = given.replace(reference=saved(given.reference), also_check=also)
        Checker(options, options.reference).validate(self._job.plan)
        for other, reference in also:
            with contextlib.suppress(TrialFailure):
                Checker(options, reference).validate(job_of(other, options, self.first).plan)
        as_model(options.model)
        if options.sanitize:
            sanitizers(self._job.plan.device)

    def ranker(self, unranked: int = 0, target: Target | None = None) -> Ranker:
        """A ranker for this problem, on the worker's device or else on another `target`.

        With at most `unranked` configs, it loads no model.
        """
        options = self.options
        if target:
            problem = Problem(self.name, target, self.shape, labels_of(self.shape))
        else:
            problem = self.problem
        if options.tiles is None:
            options = options.replace(tiles=tiles_of(self.kernels, self.first, problem.shape))
        shape = problem.shape if options.shape is None else options.shape
        with self.stopwatch("rank"):
            legal = candidates_of(self.space, shape, problem.target, options.seed, options.budget_s)
            describe = structure_extractor(
                self.factory, self.kernels, problem.target, options.budget_s
            )
            return Ranker(
                legal, problem, options, self.store, describe, legal.table.rows <= unranked
            )

    def measurer(self) -> contextlib.closing[Measurer]:
        """It starts the worker, so the task must have been validated."""
        return contextlib.closing(Measurer(self._job_of, self.options, self.worker, self.stopwatch))

    @functools.cached_property
    def _job(self) -> Job:
        """The first config's job. While it lives, later jobs reuse its copies of the arrays."""
        return job_of(self.factory, self.options, self.first, self.kernels)

    def _job_of(self, config: Any) -> Job:
        job, device = job_of(self.factory, self.options, config), self._job.plan.device
        if job.plan.device not in (device, "cpu"):
            raise ValueError(f"the factory's arrays are not on {device} for every config")
        return job
