"""Runs unmodified cuTile programs on the CPU, by patching `ct.launch` and `cuda.tile.tune`."""

import contextlib
import functools
import importlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...core.patching import override
from ...interop import cuda
from ...interop.arrays import arrays_in, layout_of, members_of
from ...stand_in import without_a_target
from ...targets import cpu
from . import adapter, dispatch
from .protocol import as_grid

_lock, _users, _patches = threading.Lock(), list[None](), contextlib.ExitStack()


@contextlib.contextmanager
def redirected(search: Callable[..., Any], predict: Callable[..., Any]) -> Iterator[None]:
    """Patch cuTile for host arrays, with `search` in place of its `exhaustive_search`.

    For a GPU's arrays, `predict` is asked first, and may spare cuTile's own search.
    Uses may nest or overlap. The patches are removed when the last one ends.
    """
    with _lock:
        if not _users:
            _install(search, predict)
        _users.append(None)
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _patches.close()


def _install(search: Callable[..., Any], predict: Callable[..., Any]) -> None:
    ct = adapter.tile()
    importlib.import_module("cuda.tile.tune")
    cpu.usable_cores()  # it imports joblib, which fails once the main thread has ended
    on_gpu, tune_on_gpu = ct.launch, ct.tune.exhaustive_search

    @functools.wraps(on_gpu)
    def launch(*given: Any, **keywords: Any) -> None:
        if len(given) != 4 or not isinstance(given[3], tuple):
            raise TypeError("launch takes a stream, a grid, a kernel and a tuple of arguments")
        _, grid, kernel, args = given
        if not _is_for_host(args):
            return on_gpu(*given, **keywords)
        if unknown := keywords.keys() - {"programmatic_dependent_launch"}:
            raise RuntimeError(f"launch has no keyword {min(unknown)!r}")
        adapter.check_kernel(kernel)
        _refuse_named_tuples(args)
        dispatch.BUILT_IN["cpu"].launch(_grid(grid), kernel, args, dispatch.Current.options)

    @functools.wraps(tune_on_gpu)
    def exhaustive_search(
        search_space: Any,
        stream: Any,
        grid_fn: Any,
        kernel: Any,
        args_fn: Any,
        *rest: Any,
        **how: Any,
    ) -> Any:
        given = search_space, stream, grid_fn, kernel, args_fn, *rest
        if _makes_host_arrays(args_fn, search_space):
            return search(*given, **how)
        return predict(*given, **how) or tune_on_gpu(*given, **how)

    _patches.push(override(ct, launch=launch))
    _patches.push(override(ct.tune, exhaustive_search=exhaustive_search))
    _patches.enter_context(without_a_target())


def _is_for_host(args: Sequence[Any]) -> bool:
    first = next(arrays_in(args), None)
    return not cuda.is_available() if first is None else layout_of(first).device == "cpu"


def _makes_host_arrays(args_fn: Any, configs: Sequence[Any]) -> bool:
    for config in configs:
        with contextlib.suppress(Exception):  # the search will report it
            return _is_for_host(args_fn(config))
    return True


def _grid(grid: Any) -> tuple[int, ...]:
    """Validate a grid as `ct.launch` does, which is stricter than `costmodel.launch`."""
    if not isinstance(grid, tuple) or not all(isinstance(extent, int) for extent in grid):
        raise TypeError(f"the grid must be a tuple of Python's integers, not {grid!r}")
    if min(grid, default=0) < 0:
        raise OverflowError(f"the grid {grid} has a negative extent")
    return as_grid(tuple(map(int, grid)) or (1,))


def _refuse_named_tuples(args: Sequence[Any]) -> None:
    for value in args:
        if isinstance(value, tuple) and type(value) is not tuple:
            raise TypeError(f"ct.launch takes only plain tuples, and no {type(value).__name__}")
        if isinstance(value, tuple) or hasattr(value, "__dataclass_fields__"):
            _refuse_named_tuples(members_of(value) or ())
