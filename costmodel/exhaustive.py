"""Drop-ins for cuTile's users: `exhaustive_search`, and their programs on the CPU as they are."""

import builtins
import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from .backends import Builder
from .backends.absent import absent_gpu
from .backends.cutile import CuTileKernel, adapter, on_cpu
from .backends.cutile.protocol import as_grid
from .backends.extraction import target_of
from .core.paths import StrPath
from .core.values import config_key
from .decorator.dispatch import deployed
from .decorator.dispatch.pretuned import FIRST_TRIES, Signature, nearest
from .decorator.dispatch.settings import checked_mode, mode_now, winners_now
from .errors import TuningError, warn
from .interop.arrays import arrays_in, layout_of
from .interop.pytorch import StandIn
from .measure.check.checker import UNCHECKED
from .measure.measurer import FIRST_CHECKS
from .measure.trial import Trial
from .options import Factory, Options
from .targets import Target, boards
from .tune import tune
from .tuning.task import Task

_NO_LIMIT_S = 1e6


def cutile_on_cpu(target: Target | str | None = None) -> AbstractContextManager[None]:
    """Within it, `ct.launch` and cuda.tile.tune run host arrays on the CPU, whatever the stream.

    GPU arrays go where they went before. With a `target`, such as "H100", torch seems to have that
    GPU, and keeps its tensors on the CPU. It holds for the whole process, but not for a name that
    was imported from cuda.tile before.
    """
    redirected = on_cpu.redirected(exhaustive_search, _predicted_search)
    return redirected if target is None else _on(boards.known_gpu(target), redirected)


@contextmanager
def _on(target: Target, redirected: AbstractContextManager[None]) -> Iterator[None]:
    with absent_gpu(target, computes=True), redirected:
        yield


def exhaustive_search(
    search_space: Sequence[Any],
    stream: Any,
    grid_fn: Callable[[Any], tuple[int, ...]],
    kernel: Any,
    args_fn: Callable[[Any], tuple[Any, ...]],
    hints_fn: Callable[[Any], dict[str, Any]] | None = None,
    *,
    quiet: bool = False,
    single_run_timeout_sec: float | None = None,
    flush_l2: bool = True,
    k: int | None = None,
    mode: str | None = None,
    winners: StrPath | None = None,
    **options: Any,
) -> Any:
    """Measure every config, or with `k` only the best-ranked ones. Returns a `TuningResult`.

    `kernel` is a `@ct.kernel`, or a function from config to one. As in cuda.tile.tune, outputs are
    not compared, unless `reference` or `baseline` is among the `options` for `rank_then_measure`.
    Kernels run in a worker on copies of the arguments, so `stream` is not used.

    `winners` is a file from `pretune`. If it has this kernel, its choice is tried first; or, if
    `mode` is "frozen" or "predict", returned untimed. Both default to their environment variables.
    """
    ct, factory = adapter.tile(), _factory(search_space, grid_fn, kernel, args_fn, hints_fn)
    if not len(search_space):
        raise ValueError("Search space is empty.")
    defaults: dict[str, Any] = {
        "fresh": True,
        "reference": None if "baseline" in options else UNCHECKED,
        "timeout_s": _NO_LIMIT_S if single_run_timeout_sec is None else single_run_timeout_sec,
        "build_timeout_s": adapter.compiler_timeout() or _NO_LIMIT_S,
    }
    tries = len(search_space) if k is None else k
    checked = Options.of(k=tries, flush_l2=flush_l2, **defaults | options)
    if StandIn.recorder:
        return _untimed(StandIn.recorder.search(Task(factory, search_space, checked)))
    is_untimed = mode_now(checked_mode(mode)) != "tune"
    predicted = _predicted(factory, search_space, checked, winners, is_untimed)
    is_checked = checked.reference is not UNCHECKED
    pick = functools.partial(_first_that_passes, checked) if is_checked else _first_that_builds
    if is_untimed and predicted and (outcome := pick(factory, predicted)):
        return outcome
    try:
        result = tune(factory, search_space, checked.replace(first_tries=predicted[:FIRST_TRIES]))
    except TuningError as error:
        if not error.trials:
            raise
        config, kind, message = _failure(error.trials[0])
        raise ValueError(
            f"No valid config found in search space.\nConfig: {config}\n{kind.__name__}: {message}"
        ) from error
    # A config that is in the list twice is measured once, and reported for each.
    entries: dict[str, list[Any]] = {}
    for config in search_space:
        entries.setdefault(config_key(config), []).append(config)
    trials = [
        dataclasses.replace(trial, config=config)
        for trial in result.trials
        for config in [trial.config, *entries.get(trial.key, [])[1:]]
    ]
    successes = [_measurement(trial) for trial in trials if trial.status == "ok"]
    outcome = ct.tune.TuningResult(
        best=next(one for one in successes if one.config is result.best.config),
        successes=tuple(successes),
        failures=tuple(_failure(trial) for trial in trials if trial.status != "ok"),
    )
    if not quiet:
        print(outcome)
    return outcome


def _factory(
    search_space: Sequence[Any], grid_fn: Any, kernel: Any, args_fn: Any, hints_fn: Any
) -> Factory:
    def factory(config: Any) -> CuTileKernel:
        grid = grid_fn(config)
        # Doing nothing is quickest, and by default no check of outputs would tell.
        if 0 in as_grid(grid) and any(_has_blocks(grid_fn, other) for other in search_space):
            raise ValueError(f"the grid {grid} has no blocks, while other configs have some")
        return CuTileKernel(
            kernel if isinstance(kernel, adapter.tile().kernel) else kernel(config),
            grid=grid,
            args=args_fn(config),
            hints=hints_fn(config) if hints_fn else None,
        )

    return factory


def _predicted_search(
    search_space: Any,
    stream: Any,
    grid_fn: Any,
    kernel: Any,
    args_fn: Any,
    hints_fn: Any = None,
    **_: Any,
) -> Any:
    """In place of cuTile's own search, the winners file's choice. None if that does not apply."""
    if mode_now(None) == "tune":
        return None
    factory = _factory(search_space, grid_fn, kernel, args_fn, hints_fn)
    return _first_that_builds(factory, _predicted(factory, search_space, Options(), None, True))


def _predicted(
    factory: Factory, space: Any, options: Options, winners: Any, is_untimed: bool
) -> list[Any]:
    """The configs that the winners file has for this search on this GPU, best first."""
    if not (filed := deployed.load(winners_now(winners)).predictions):
        return []
    try:
        task = Task(factory, space, options)
    except TuningError:  # the search will say why
        return []
    call, target = Signature.of(options.name, task.kernels, task.shape), target_of(task.kernels)
    own = {config_key(config): config for config in reversed(space)}

    def legal(configs: list[dict[str, Any]]) -> list[Any]:
        return [own[key] for key in map(config_key, configs) if key in own]

    if not target or not (choice := nearest(filed, call, target, legal)):
        if is_untimed:
            wanted = f"{call.kernel} on {target.name if target else 'this device'}"
            warn(f"{winners_now(winners)} has no choice for {wanted}, so its configs are timed")
        return []
    if is_untimed and (other := choice.mismatch(target)):
        warn(f"the winners in {winners_now(winners)} do not match {call.kernel}: {other}")
    return legal(choice.configs)


def _first_that_passes(options: Options, factory: Factory, configs: Sequence[Any]) -> Any:
    (task := Task(factory, configs, options)).validate()
    with task.measurer() as measurer:

        def passes(config: Any) -> bool:
            return measurer.check(Trial(config, "ok"), FIRST_CHECKS, as_winner=True).status == "ok"

        if measurer.checker.is_voting:
            if options.baseline is None or not passes(options.baseline):
                return None
            measurer.checker.adopt(config_key(options.baseline))
        return next(map(_untimed, filter(passes, configs)), None)


def _first_that_builds(factory: Factory, configs: Sequence[Any]) -> Any:
    for config in configs:
        with suppress(Exception):  # the next may do, and if none does, a search follows
            kernel = factory(config)
            kernel.build(Builder(max(layout_of(array).device for array in arrays_in(kernel.args))))
            return _untimed(config)
    return None


def _untimed(config: Any) -> Any:
    tune = adapter.tile().tune
    best = tune.Measurement(
        config=config, mean_us=math.nan, num_samples=0, error_margin_us=math.nan
    )
    return tune.TuningResult(best=best, successes=(best,), failures=())


def _has_blocks(grid_fn: Callable[[Any], tuple[int, ...]], config: Any) -> bool:
    with suppress(Exception):  # that config's own trial reports it
        return 0 not in as_grid(grid_fn(config))
    return False


def _measurement(trial: Trial) -> Any:
    """`mean_us` is the median, which contention moves less."""
    count = len(trial.samples)
    margin_s = 1.96 * statistics.stdev(trial.samples) / count**0.5 if count > 1 else 0.0
    return adapter.tile().tune.Measurement(
        config=trial.config,
        mean_us=1e6 * (trial.seconds or 0),
        num_samples=count,
        error_margin_us=1e6 * margin_s,
    )


def _failure(trial: Trial) -> tuple[Any, type[BaseException], str]:
    """A failed trial as cuTile reports it. The exception's type is read from the message."""
    name, _, rest = (trial.error or "").removeprefix("the factory raised ").partition(": ")
    if trial.status == "timeout":
        stage = "Launch" if "launch" in trial.details else "Compiler"  # only a build has one
        name, rest = f"Tile{stage}TimeoutError", trial.error or ""
    kind = adapter.exception_named(name) or getattr(builtins, name, None)
    if isinstance(kind, type) and issubclass(kind, BaseException):
        return trial.config, kind, rest
    return trial.config, RuntimeError, trial.error or ""
