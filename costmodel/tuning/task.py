"""One problem, ready to be tuned: what tuning, checking and collecting have in common."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..backends import Kernel, as_kernels
from ..errors import TrialFailure
from ..measure.checker import Checker, saved
from ..measure.device_worker import DeviceWorker, LocalDeviceWorker
from ..measure.job import Job, job_of
from ..measure.measurer import Measurer
from ..measure.sanitizers import sanitizers
from ..measure.timing import Stopwatch
from ..model.lookup import as_model
from ..options import Factory, Options, check_shape
from ..search import Ranker
from ..space import Space, as_list, candidates_of
from ..store import Problem, StoreAccess
from ..targets import Target
from .problem import first_accepted, problem_of, tiles_from_grid


@dataclass(frozen=True)
class Task:
    """Making one refuses bad input and compiles nothing."""

    factory: Factory
    space: Space | list[Any]
    options: Options  # with each reference worked out and saved
    problem: Problem
    store: StoreAccess
    worker: DeviceWorker
    stopwatch: Stopwatch
    first: Any  # a config that the factory accepts
    job: Job  # its job, whose copies of the arrays serve all later ones

    @classmethod
    def of(
        cls,
        factory: Factory,
        space: Space | Iterable[Any],
        options: Options,
        labels: Mapping[str, Any] | None = None,
    ) -> "Task":
        """`labels` are added to a shape that is read from the arrays."""
        stopwatch, store = Stopwatch(), StoreAccess(options.store)
        if not callable(factory):
            raise TypeError(
                f"factory must be a function from config to kernel, not {factory!r:.80}"
            )
        space = space if isinstance(space, Space) else as_list(space)
        check_shape(options.shape)
        first, job = first_accepted(
            lambda config: job_of(factory, options, config), space, options.shape
        )
        worker = LocalDeviceWorker(job.plan.device)
        problem = problem_of(first, job.kernels, worker.target, options, labels)
        options = options.replace(
            reference=saved(options.reference),
            also_check=[(other, saved(reference)) for other, reference in options.also_check],
        )
        Checker(options, options.reference).validate(job.plan)
        for other, reference in options.also_check:
            with contextlib.suppress(TrialFailure):
                Checker(options, reference).validate(job_of(other, options, first).plan)
        as_model(options.model)
        if options.sanitize:
            sanitizers(job.plan.device)
        return cls(factory, space, options, problem, store, worker, stopwatch, first, job)

    def on(self, worker: DeviceWorker) -> "Task":
        problem = dataclasses.replace(self.problem, target=worker.target)
        return dataclasses.replace(self, worker=worker, problem=problem)

    def ranker(self) -> Ranker:
        about = self.first, self.job.kernels, self.problem, self.options, self.store
        with self.stopwatch("rank"):
            return ranker_for(self.factory, self.space, *about)

    @contextlib.contextmanager
    def measurer(self) -> Iterator[Measurer]:
        """Entering it starts the worker."""
        made = Measurer(self._job_of, self.options, self.worker, self.stopwatch)
        with contextlib.closing(made):
            yield made

    def _job_of(self, config: Any) -> Job:
        job, device = job_of(self.factory, self.options, config), self.job.plan.device
        if job.plan.device not in (device, "cpu"):
            raise ValueError(f"the factory's arrays are not on {device} for every config")
        return job


def ranker_for(
    factory: Factory,
    space: Space | list[Any],
    first: Any,
    kernels: Sequence[Kernel],
    problem: Problem,
    options: Options,
    store: StoreAccess,
) -> Ranker:
    """With all that the `kernels` of a `first` config tell. It touches no array."""
    if options.tiles is None:
        options = options.replace(tiles=tiles_from_grid(first, kernels, problem))
    shape = problem.shape if options.shape is None else options.shape
    candidates = candidates_of(space, shape, problem.target, options.seed)
    if any(type(kernel).estimate is Kernel.estimate for kernel in kernels):
        return Ranker(candidates, problem, options, store)
    return Ranker(
        candidates, problem, options, store, lambda c: _estimate(factory, c, problem.target)
    )


def _estimate(factory: Factory, config: Any, target: Target) -> float | None:
    try:
        estimates = [kernel.estimate(target) for kernel in as_kernels(factory(config))]
    except NotImplementedError:
        return None
    except Exception:  # the trial, if it comes to one, will say why
        return math.inf
    return None if None in estimates else sum(filter(None, estimates))
