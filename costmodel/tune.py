"""`rank_then_measure`: rank, measure and learn in rounds, and then retest the best."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from .core.paths import StrPath
from .core.values import config_key, counted
from .engines import device_workers
from .errors import CannotStandIn, DeviceLost, OutOfBudget, SetupError, disk_errors, warn
from .features import Extractor
from .interop import pytorch
from .interop.arrays import arrays_in
from .measure.builder import parallel_builds
from .measure.measurer import Measurer
from .measure.trial import Trial, noted
from .options import ENOUGH_HEADROOM, MOST_AUTO_TRIES, Factory, FittedModel, Options, Tolerances
from .search import Ranker
from .space import Space
from .space.pool import Pool
from .store import StoreArgument
from .tuning.conclusion import conclude
from .tuning.log import TrialLog
from .tuning.problem import as_config
from .tuning.progress import Progress
from .tuning.result import Result
from .tuning.resume import favour_incumbent, resume
from .tuning.retest import Retest
from .tuning.task import Task

_SEARCH_SHARE = 0.8  # of budget_s; the rest is for the retest
_USUAL_AUTO_TRIES, _FIRST_ROUND, _FEWEST_VOTERS = 6, 4, 3
_FEW_LEGAL = (
    "the search ended early: the constraints leave so little of the space that it found no more "
    "legal configs; give them as a list, or split a constraint into several"
)


def rank_then_measure(
    factory: Factory,
    space: Space | Iterable[Any],
    *,
    k: int | Literal["auto"] = 10,
    reference: Any = None,
    baseline: Any = None,
    shape: Mapping[str, Any] | None = None,
    name: str | None = None,
    store: StoreArgument = None,
    model: StrPath | FittedModel | Literal[False] | None = None,
    seed: int = 0,
    timeout_s: float = 60.0,
    budget_s: float | None = None,
    fresh: bool = False,
    rtol: Tolerances = None,
    atol: Tolerances = None,
    exact: bool = False,
    compare: Callable[[Any, Any], Any] | None = None,
    fast_math: bool = False,
    also_check: Sequence[tuple[Factory, Any]] = (),
    sanitize: bool = False,
    build_timeout_s: float | None = None,
    flush_l2: bool = True,
    isolate: bool = True,
    tiles: Mapping[str, str] | None = None,
    extractors: Sequence[Extractor] = (),
    engine: str = "local",
    address: str | None = None,
    report_to: StrPath | None = None,
    on_trial: Callable[[Trial], object] | None = None,
) -> Result:
    """Rank the configs in `space`, measure the best `k`, and return the fastest that is right.

    Kernels run in another process, on copies of their arrays. A store that cannot be written
    gives a `CostmodelWarning`, and Ctrl-C keeps the finished trials.

    Args:
        factory: From a config to a kernel, or to a list of kernels.
        space: A `Space`, or any sequence of configs.
        k: Distinct configs to try, failures included. The baseline and retests come on top.
            On a GPU, a build that spills heavily or repeats an earlier one need not count.
            "auto" stops when the result's `headroom` is at most 1.05.
        reference: The expected `outputs`, then `inouts`: an array, a tuple, or a function that
            returns them.
        baseline: A config that is always measured, and wins unless one beats it beyond the noise.
        shape: What the model compares problems by, such as `{"m": 512}`. By default it is read
            from the arguments.
        name: Runs are stored and learned from under it. By default it is the kernel's.
        store: The path of the store, or False for none. By default, your user's store.
        model: A model file or a fitted `CostModel`; or False, to leave the shipped ones out.
        seed: The seed of the search's random choices.
        timeout_s: The limit for one build or launch.
        budget_s: The limit for the whole call, which then returns the best so far.
        fresh: Do not count stored trials of this very problem toward `k`.
        rtol: A number, or one for each output. By default it follows the dtype.
        atol: A number, or one for each output. By default it follows the expected values' size.
        exact: Allow no difference.
        compare: `compare(got, expected)` replaces `rtol`, `atol` and `exact`.
        fast_math: Allow flags that let the compiler change results.
        also_check: `(factory, reference)` pairs that the winner must also pass, as for odd shapes.
        sanitize: Run the winner under AddressSanitizer or compute-sanitizer.
        build_timeout_s: The limit for one build, if it differs from `timeout_s`.
        flush_l2: On a GPU, flush L2 before each timed launch.
        isolate: False runs kernels in your process, on your own arrays.
        tiles: Maps a parameter to the entry of `shape` that it divides. By default it is inferred.
        extractors: Functions from `(config, shape, target)` to a dict of further features.
        engine: "ray" builds and measures on a cluster.
        address: The address of the Ray cluster.
        report_to: A folder for the search-space report.
        on_trial: Called with each `Trial` as it ends.

    Raises:
        TuningError: No config passed. It has the `trials`.
        SetupError: The machine lacks a compiler, a GPU, an extra or room on its disk.
    """
    given = {name: value for name, value in locals().items() if name not in ("factory", "space")}
    return tune(factory, space, Options.of(**given))


@disk_errors()
def tune(factory: Factory, space: Space | Iterable[Any], options: Options) -> Result:
    """Run a search with checked options. If a Ray device is lost, a like one resumes it."""
    task = Task(factory, space, options)
    if pytorch.StandIn.recorder and any(
        map(pytorch.is_tensor, arrays_in([k.args for k in task.kernels]))
    ):
        raise CannotStandIn(
            f"{task.name} cannot be timed under pretune, where tensors hold no data. Under "
            "@autotune, a GPU kernel would be ranked instead"
        )
    task.validate()
    if options.engine == "local":
        return _tune(task)
    target = task.worker.target
    with device_workers(options, task.worker.device) as workers:
        for task.worker in (worker for worker in workers if worker.is_like_this_host(target)):
            try:
                return _tune(task)
            except DeviceLost as error:
                warn(f"{error}; the search goes on if there is another {target.name}")
    raise SetupError(f"the cluster has no {target.name} left, which is where the arrays are")


def _tune(task: Task) -> Result:
    options, started, notes = task.options, task.stopwatch.started, []
    budget_s, progress = options.budget_s or math.inf, Progress(options, started)
    with contextlib.closing(progress), task.measurer() as measurer, contextlib.ExitStack() as stack:
        ranker = task.ranker(unranked=min(options.tries, _FIRST_ROUND) * options.is_brief)
        log = progress.log = TrialLog(task, measurer.checker.ballot.outvoted, ranker)
        stack.enter_context(log.recording_lost_context())
        if options.baseline is not None:
            baseline = as_config(options.baseline, ranker.candidates, task.space)
            [trial] = measurer.measure([baseline], ())
            log.baseline, log.favoured = trial.key, [trial.key]
            if trial.seconds:
                measurer.checker.adopt(trial.key)
                trial = noted(trial, check=measurer.checker.method)
            progress.report(log.record(trial))

        firsts = favour_incumbent(task, ranker.candidates, log)
        suggested = map(ranker.candidates.own, options.first_tries[: options.tries * (not firsts)])
        firsts += [config for config in suggested if config is not None]

        def is_wanted(trial: Trial) -> bool:
            may_wait = ranker.set_aside < options.tries and trial.key not in log.favoured
            with task.stopwatch("rank"):
                return ranker.screen(trial.config, trial.details.get("structure", {}), may_wait)

        def tries_left() -> int:
            """On a GPU, up to `k` trials that turn out to repeat an earlier one are free."""
            twins = (len(log.trials) - len(log.twins)) * (log.problem.target.kind == "gpu")
            return wanted + min(twins, options.tries) - len(log.trials)

        def measure(configs: Sequence[Any]) -> None:
            for trial in measurer.measure(configs, log.trials.values(), is_wanted):
                rank = ranker.predicted_rank(trial.config)
                progress.report(log.record(dataclasses.replace(trial, predicted_rank=rank)))

        wanted = options.tries + len(log.trials)
        measurer.stop_at(started + _SEARCH_SHARE * budget_s)
        try:
            if not options.fresh:
                resume(task, ranker.candidates, measurer, log, options.tries)
            ranker.strategy.plan(max(0, wanted - len(log.trials)))
            measure([config for config in firsts if config_key(config) not in log.trials])
            while (left := tries_left()) > 0 and not _is_enough(options, ranker, log):
                with task.stopwatch("rank"):
                    configs = ranker.ask(min(left, _round_size(options, options.tries - left)))
                if not configs:
                    is_pool = isinstance(ranker.candidates, Pool)
                    notes += [_FEW_LEGAL] * (is_pool and not ranker.candidates.counts.is_exact)
                    break
                measure(configs)
            while _is_undecided(options, measurer, log) and (configs := ranker.ask(1)):
                measure(configs)
        except OutOfBudget:
            notes.append(f"budget_s ended the search after {counted(len(log.trials), 'trial')}")

        progress.stage = "retesting"
        retest = Retest(measurer, log, started + budget_s, options.is_brief)
        best = retest.run()
        if best and log.baseline and (trial := log.trials[log.baseline]).status != "ok":
            warn(f"the baseline failed with {trial.status}: {trial.error}")
        notes = [*ranker.notes, *notes, *dict.fromkeys(retest.notes)]
        return conclude(task, ranker, measurer, log, best, notes)


def _is_enough(options: Options, ranker: Ranker, log: TrialLog) -> bool:
    """Whether `k="auto"` may stop. With no reference or baseline, a vote needs three configs."""
    has_answer = options.reference is not None or options.baseline is not None
    if options.k != "auto" or (not has_answer and len(log.ranked()) < _FEWEST_VOTERS):
        return False
    return ranker.headroom() <= ENOUGH_HEADROOM


def _is_undecided(options: Options, measurer: Measurer, log: TrialLog) -> bool:
    """Whether an `insists` search must go past `k`: to break a tie, or until enough pass."""
    if not options.insists:
        return False
    if measurer.checker.ballot.disputed():
        return len(log.trials) < 2 * options.tries + 1
    is_alone = measurer.checker.is_voting and options.tries > 1
    return len(log.ranked()) < 1 + is_alone and len(log.trials) < MOST_AUTO_TRIES


def _round_size(options: Options, done: int) -> int:
    """How many configs to take next: enough to build in parallel, few enough to learn."""
    cores, k = parallel_builds(), _USUAL_AUTO_TRIES if options.k == "auto" else options.k
    if options.is_brief and options.k == "auto" and not done:  # most such searches need no other
        return max(_FIRST_ROUND, min(cores, k))
    return max(min(cores, math.ceil(k / 3)), min(done // 8, 4 * cores))
