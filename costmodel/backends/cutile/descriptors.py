"""Launch descriptors for cuTile. They have no threads or stages, which its compiler chooses.

A factory may make a new kernel for each config, so the values in its closure are constants too.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from types import CellType, FunctionType
from typing import Any

from ...compiler.adapter import lower
from ...compiler.ir import Function
from ...compiler.passes.effects import ArgumentAccess
from ...core.values import digest
from ...interop.arrays import arrays_in
from ...structure import Code, Hint, LaunchDescriptor
from ..descriptors import LastArguments, words_for
from ..fingerprint import fingerprint
from ..functions import inlined_size
from . import adapter, packing, signature

_PLAIN = {int, float, bool, str, type(None)}
_MOST_INLINED = 100_000  # bytecode instructions, which the front end reads in some seconds
_HINTS = {"occupancy": "occupancy", "num_ctas": "cluster_blocks", "opt_level": "optimisation"}
_HINTS |= {"num_worker_warps": "worker_warps"}


def launch_descriptor(
    kernel: Any,
    hints: Mapping[str, Any] | None,
    args: Sequence[Any],
    grid: Sequence[int],
    memo: dict[Any, Any],
) -> LaunchDescriptor:
    """`hints` replace the kernel's own."""
    function = adapter.function_of(kernel)
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    key = function.__code__, *(None if _is_plain(value) else id(value) for value in held)
    if key not in memo:
        # The key has the ids of captured objects. They are kept alive, so that no id is reused.
        made = _TileDescriptors(kernel, held)
        memo[key] = memo.setdefault(made.source, made), held
    maker = memo[key][0]
    made = maker.launch_descriptor(kernel, tuple(filter(_is_plain, held)), args, grid)
    return made._replace(hints=tuple(_hints(adapter.hints_of(kernel) | {**(hints or {})})))


def written_by(
    launch: LaunchDescriptor, kernel: Any, args: Sequence[Any], memo: dict[Any, Any]
) -> list[Any]:
    """The arrays among `args` that this launch's IR stores to."""
    assert launch.code and launch.code.read
    if (key := (launch.code.key, repr(launch.constants))) not in memo:
        memo[key] = ArgumentAccess(launch.code.read(launch.constants)).written
    passed = packing.passed_values(args, adapter.annotations_of(kernel))
    return list(arrays_in([passed[at] for at in memo[key]]))


def _hints(given: Mapping[str, Any]) -> Iterator[Hint]:
    for name, entry in _HINTS.items():
        for arch, value in adapter.by_architecture(given.get(name)).items():
            yield Hint(entry, value, arch)


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN or (type(value) is tuple and all(map(_is_plain, value)))


class _TileDescriptors:
    """Makes descriptors for kernels that differ only in the plain values that they capture."""

    def __init__(self, kernel: Any, held: list[Any]) -> None:
        function, self._notes = adapter.function_of(kernel), adapter.annotations_of(kernel)
        cells = tuple(CellType(None if _is_plain(value) else value) for value in held)
        code, scope = function.__code__, function.__globals__
        blank = FunctionType(code, scope, None, function.__defaults__, cells)
        self.source = digest(fingerprint([blank, function.__annotations__]))
        self._is_constant = [bool(getattr(note, "constant", False)) for note in self._notes]
        self._is_passed = [not flag for flag in self._is_constant]
        self._kernels: dict[tuple[Any, ...], Any] = {}
        self._last = LastArguments()

    def launch_descriptor(
        self, kernel: Any, held: tuple[Any, ...], args: Sequence[Any], grid: Sequence[int]
    ) -> LaunchDescriptor:
        self._kernels.setdefault(held, kernel)
        passed = tuple(itertools.compress(args, self._is_passed))
        if self._last.have_changed(passed):
            bare = signature.without_data(tuple(args))
            types = signature.infer(kernel, bare).parameters
            kinds = list(map(repr, itertools.compress(types, self._is_passed)))
            key = digest([self.source, kinds, len(held), adapter.tile().__version__])
            self._code = Code(key, functools.partial(self._read, bare))
            self._words = words_for(packing.known_words(args, self._notes))
        constants = *itertools.compress(args, self._is_constant), *held
        return LaunchDescriptor((*grid, 1, 1)[:3], self._words, self._code, constants)

    def _read(self, arguments: Sequence[Any], constants: Sequence[Any]) -> Function:
        rest, pairs = iter(constants), zip(arguments, self._is_constant, strict=True)
        given = [next(rest) if is_constant else value for value, is_constant in pairs]
        kernel = self._kernels[tuple(rest)]
        if inlined_size(adapter.function_of(kernel)) > _MOST_INLINED:
            raise NotImplementedError("with its helpers inlined, it is too long to read in time")
        return lower(kernel, signature.infer(kernel, given), is_for_cpu=False)
